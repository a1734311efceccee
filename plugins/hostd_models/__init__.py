"""Model providers: OpenAI's Responses and Chat Completions, and Anthropic's Messages.

All three share one HTTP client and one request loop. Each format's own module does no I/O.
"""

from runtime_bridge import RuntimeBridge, hookimpl

from . import anthropic, chat, responses
from .client import HttpClient
from .provider import HttpProvider


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Register one provider for each wire format."""
    client = HttpClient()
    bridge.defer(client.aclose)
    for wire in (responses.WIRE, chat.WIRE, anthropic.WIRE):
        bridge.add_provider(wire.name, HttpProvider(wire, client, bridge.log.info))

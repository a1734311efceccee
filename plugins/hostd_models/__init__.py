"""Model providers: OpenAI's Responses and Chat Completions, and Anthropic's Messages.

They speak HTTP themselves, because each vendor's SDK would cost the daemon more time and memory
than all of this. What differs between formats is pure, and lives in one module for each.
"""

from runtime_bridge import RuntimeBridge, hookimpl

from . import anthropic, chat, responses
from .pool import KEEP_ALIVE, Pool
from .provider import HttpProvider


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    pool = Pool()
    bridge.defer(pool.aclose)
    bridge.every(KEEP_ALIVE, pool.close_idle)
    for wire in (responses.WIRE, chat.WIRE, anthropic.WIRE):
        bridge.add_provider(wire.name, HttpProvider(wire, pool, bridge.log.info))

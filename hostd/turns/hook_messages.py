"""Turns what hooks return into a message for the model."""

from runtime_bridge import Message, Text

from ..gate.call_environment import OUTPUT_LIMIT, CallEnvironment
from ..hooks import HookResult
from ..text import clipped


def from_hooks(results: list[HookResult], source: str, env: CallEnvironment) -> Message | None:
    """The texts that hooks returned, as one message to the model."""
    texts = (result.value.strip() for result in results if isinstance(result.value, str))
    text = clipped(env.mask("\n\n".join(filter(None, texts))), OUTPUT_LIMIT)
    return Message("user", (Text(text),), source=source) if text else None

"""Another program's conversation, as events of this one's log. Pure."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from runtime_bridge import Event, InvalidArguments, ToolResult, ToolStatus

from ..wire import decode_line
from .codec import decode_item


def as_events(items: list[dict[str, Any]]) -> Iterator[Event]:
    """Items as the events of finished turns, so that they show and rewind like any other."""
    turn: Event = {}
    calls: dict[str, Event] = {}
    ending = {"type": "turn.finished", "status": "completed", "text": "", "usage": {}, "denied": []}
    for number, fields in enumerate(items):
        try:
            _check(fields)
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidArguments(f"items.{number} is no message or result: {error!r}") from None
        if "compacted" in fields:
            yield {"type": "surface.replaced", "reason": "compaction", "items": fields["compacted"]}
            continue
        if not turn or (fields["role"] == "user" and not fields.get("source")):
            if turn:
                yield ending | turn
            turn, calls = {"turn_id": f"imported-{number}"}, {}
            yield {"type": "turn.started", **turn, "runtime": "import"}
        known = ("role", "text", "images", "calls", "reasoning", "source")
        if fields["role"] != "tool":
            calls |= {call["call_id"]: call for call in fields.get("calls", ())}
            yield {"type": "message", **turn, **{k: fields[k] for k in known if k in fields}}
        elif call := calls.pop(fields["call_id"], None):
            ids = {**turn, "call_id": call["call_id"], "tool": call["name"]}
            yield {"type": "tool.started", **ids, "arguments": _object(call["arguments"])}
            yield {
                "type": "tool.finished",
                **ids,
                "status": fields["status"],
                "output": fields["text"],
            }
    if turn:
        yield ending | turn


def _check(fields: Event) -> None:
    """One item that a provider refuses would fail every later request."""
    for item in map(decode_item, fields.get("compacted", [fields])):
        if "compacted" in fields and (isinstance(item, ToolResult) or item.calls):
            raise ValueError("compacted holds only messages without calls")
        if isinstance(item, ToolResult) and item.status not in get_args(ToolStatus):
            raise ValueError(f"status is one of: {', '.join(get_args(ToolStatus))}")


def _object(arguments: str) -> Event:
    with suppress(ValueError):
        if isinstance(parsed := decode_line(arguments), dict):
            return parsed
    return {"input": arguments}

"""Another program's conversation, as events of this one's log. Pure."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from runtime_bridge import Event, InvalidArguments, ToolResult, ToolStatus, protocol

from ..wire import decode_line
from . import events
from .codec import decode_item


def as_events(items: list[dict[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Items as the events of finished turns, so that they show and rewind like any other."""
    turn_id = ""
    calls: dict[str, Event] = {}
    for number, fields in enumerate(items):
        try:
            _check(fields)
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidArguments(f"items.{number} is no message or result: {error!r}") from None
        if "compacted" in fields:  # the store fills in what it replaces
            yield events.surface_replaced("compaction", [], fields["compacted"])
            continue
        if not turn_id or (fields["role"] == "user" and not fields.get("source")):
            if turn_id:
                yield events.turn_finished(turn_id, "completed")
            turn_id, calls = f"imported-{number}", {}
            yield events.turn_started(turn_id, "import")
        known = ("role", "text", "images", "calls", "reasoning", "source")
        if fields["role"] != "tool":
            calls |= {call["call_id"]: call for call in fields.get("calls", ())}
            yield events.message(turn_id, {name: fields[name] for name in known if name in fields})
        elif call := calls.pop(fields["call_id"], None):
            arguments = _object(call["arguments"])
            shown = protocol.Call(call_id=call["call_id"], tool=call["name"], arguments=arguments)
            yield (started := events.tool_started(turn_id, shown))
            yield events.tool_finished(started, fields["status"], fields["text"])
    if turn_id:
        yield events.turn_finished(turn_id, "completed")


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

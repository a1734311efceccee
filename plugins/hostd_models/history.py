"""Repairs a session's history so that every vendor accepts it.

A model may write any tool name and any arguments, and the call ids may come from another provider.
A vendor that rejects one such item rejects every later request too. A repair never depends on later
items, which keeps the prefix stable for prompt caches.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from runtime_bridge import (
    Image,
    Message,
    Part,
    SurfaceItem,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    tool_alias,
)

SAFE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A message from the user, ready to send."""

    parts: list[Part]


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """A message from the model, ready to send back."""

    blocks: list[tuple[Text | ToolCall | None, Mapping[str, Any]]]
    """The blocks in order, each with the provider data to send back. None means reasoning."""


Item: TypeAlias = UserMessage | AssistantMessage | ToolResult


def repaired(items: Iterable[SurfaceItem], origin: str, *, replay: bool) -> Iterator[Item]:
    """Yield the items with no empty content, and a JSON object as each call's arguments.

    The model at `origin` gets its own call ids back, and with `replay` its reasoning too.
    """
    ids: dict[str, str] = {}
    taken: set[str] = set()
    for item in items:
        if isinstance(item, ToolResult):
            parts = _parts(item.parts) or [Text(f"({item.status}, with no output)")]
            yield ToolResult(ids.get(item.call_id, item.call_id), item.status, tuple(parts))
        elif item.role == "user":
            if parts := _parts(item.parts):
                yield UserMessage(parts)
        else:
            data = item.provider_data
            own = data.data if data and data.origin == origin else {}
            calls = []
            for call in item.calls:
                ids[call.call_id] = call_id = _own_id(call, own, taken) or _safe_id(
                    call.call_id, taken
                )
                taken.add(call_id)
                calls.append(ToolCall(call_id, tool_alias(call.name), _as_object(call.arguments)))
            if (answer := _answer(item, calls, own if replay else {})).blocks:
                yield answer


def schema_of(tool: ToolSpec) -> dict[str, Any]:
    """Return a tool's input schema with `type` and `properties`, which vendors require."""
    return {"type": "object", "properties": {}, **tool.input_schema}


def data_url(image: Image) -> str:
    """Return an image as a `data:` URL."""
    return f"data:{image.media_type};base64,{image.data}"


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):  # Python reads NaN and 1e999; vendors do not.
        raise ValueError(number)
    return value


_STRICT_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def is_object(text: str) -> bool:
    """Whether `text` is a JSON object that every vendor can parse."""
    try:
        return isinstance(_STRICT_JSON.decode(text), dict)
    except (ValueError, RecursionError):
        return False


def _answer(message: Message, calls: list[ToolCall], data: Mapping[str, Any]) -> AssistantMessage:
    texts = (part for part in message.parts if isinstance(part, Text))
    sources: dict[str, Iterator[Text | ToolCall]] = {"text": texts, "call": iter(calls)}
    blocks: list[tuple[Text | ToolCall | None, Mapping[str, Any]]] = []
    match data:
        case {"blocks": list(layout)}:
            pass
        case _:
            layout = []
    for entry in layout:
        match entry:  # An entry of another shape comes from a damaged log.
            case {"kind": "reasoning", "keep": dict(replay)} if replay:
                blocks.append((None, replay))
            case {"kind": "text" | "call" as kind, "keep": dict(replay)}:
                if value := next(sources[kind], None):
                    blocks.append((value, replay))
    blocks += [(value, {}) for rest in sources.values() for value in rest]
    blocks = [block for block in blocks if not _is_blank(block[0])]
    while blocks and blocks[-1][0] is None:  # Vendors reject a message ending in reasoning.
        blocks.pop()
    return AssistantMessage(blocks)


def _parts(parts: tuple[Part, ...]) -> list[Part]:
    return [part for part in parts if not _is_blank(part)]


def _is_blank(value: object) -> bool:
    return isinstance(value, Text) and (not value.text or value.text.isspace())


def _own_id(call: ToolCall, data: Mapping[str, Any], taken: set[str]) -> str | None:
    """The id that the server gave a call. Some models stop calling tools when they see others."""
    ids = data.get("ids")
    own = ids.get(call.call_id) if isinstance(ids, dict) else None
    return own if isinstance(own, str) and own not in taken else None


def _safe_id(call_id: str, taken: set[str]) -> str:
    while call_id in taken or not SAFE_CALL_ID.fullmatch(call_id):
        seed = f"{len(taken)}:{call_id}".encode(errors="replace")
        call_id = f"call_{hashlib.sha256(seed).hexdigest()[:24]}"
    return call_id


def _as_object(arguments: str) -> str:
    if is_object(arguments):
        return arguments
    return json.dumps({"invalid_arguments": arguments}) if arguments.strip() else "{}"

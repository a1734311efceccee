"""Surface items as the fields of logged events, and back."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from runtime_bridge import (
    Event,
    Image,
    Message,
    Part,
    ProviderData,
    SurfaceItem,
    Text,
    ToolCall,
    ToolResult,
)


def encode_item(item: SurfaceItem) -> Event:
    if isinstance(item, ToolResult):
        result = {"role": "tool", "call_id": item.call_id, "status": item.status, "text": item.text}
        return result | encode_images(item.parts)
    optional = {
        "calls": [asdict(call) for call in item.calls],
        "reasoning": item.reasoning,
        "provider_data": item.provider_data
        and {"origin": item.provider_data.origin, "data": item.provider_data.data},
        "source": item.source,
        "message_id": item.message_id,
    }
    present = {name: value for name, value in optional.items() if value}
    return {"role": item.role, "text": item.text} | encode_images(item.parts) | present


def encode_images(parts: tuple[Part, ...]) -> Event:
    images = [asdict(part) for part in parts if isinstance(part, Image)]
    return {"images": images} if images else {}


def decode_item(fields: Event) -> SurfaceItem:
    """Raises `KeyError`, `TypeError` or `ValueError` for a damaged event."""
    parts = decode_parts(fields["text"], fields)
    if fields["role"] == "tool":
        return ToolResult(_text(fields["call_id"]), fields["status"], parts)
    if fields["role"] not in ("user", "assistant"):
        raise ValueError("unknown role")
    data = fields.get("provider_data")
    if data and not isinstance(data["data"], Mapping):
        raise TypeError("provider data is not an object")
    return Message(
        fields["role"],
        parts,
        calls=tuple(
            ToolCall(_text(call["call_id"]), _text(call["name"]), _text(call["arguments"]))
            for call in fields.get("calls", ())
        ),
        reasoning=_text(fields.get("reasoning", "")),
        provider_data=ProviderData(data["origin"], data["data"]) if data else None,
        source=fields.get("source"),
        message_id=fields.get("message_id"),
    )


def decode_parts(text: str, fields: Event) -> tuple[Part, ...]:
    images = (Image(_text(i["media_type"]), _text(i["data"])) for i in fields.get("images", ()))
    return (Text(text), *images) if _text(text) else tuple(images)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value

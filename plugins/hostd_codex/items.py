"""The surface as items of the Responses API, which is how Codex holds history, and back. Pure."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from runtime_bridge import (
    Image,
    Message,
    Part,
    ProviderData,
    SurfaceItem,
    Text,
    ToolCall,
    ToolResult,
    tool_alias,
)

from .server import Json

PATCH = "apply_patch"
"""Codex takes this tool's patch as bare text, which only OpenAI's models can send."""

SPARE_PATCH = "hostd_patch"
"""The name of hostd's patch tool when Codex also offers its own, which cannot be removed."""

LOGIN_ORIGIN = "codex-login"
"""The origin of a message's `phase`, which tells commentary from a final answer."""


def to_items(surface: Iterable[SurfaceItem], *, sealed: bool) -> Iterator[Json]:
    """Convert the surface to items. With `sealed`, encode reasoning for `from_items` to read."""
    for item in surface:
        if isinstance(item, ToolResult):
            rich = any(isinstance(part, Image) for part in item.parts)
            output = list(map(_content, item.parts)) if rich else item.text
            yield {"type": "function_call_output", "call_id": item.call_id, "output": output}
        elif item.role == "user":
            yield {"type": "message", "role": "user", "content": list(map(_content, item.parts))}
        elif item.text or item.calls:
            yield from _answer(item, sealed)


def to_reply(message: Message) -> Iterator[Json]:
    """A model's new message, with its calls in the form in which Codex runs them."""
    for item in _answer(message, sealed=True):
        if item.get("name") != PATCH:
            yield item
            continue
        patch = arguments_of(item["arguments"]).get("input")
        text = patch if isinstance(patch, str) else item["arguments"]
        yield {"type": "custom_tool_call", "call_id": item["call_id"], "name": PATCH, "input": text}


def from_items(items: Sequence[Json]) -> tuple[str, list[SurfaceItem]]:
    """The instructions and the history in a request of Codex's."""
    instructions: list[str] = []
    surface: list[SurfaceItem] = []
    for item in items:
        match item.get("type", "message"), item.get("role"):
            case "message", "developer" | "system":
                instructions += (p.text for p in _parts(item["content"]) if isinstance(p, Text))
            case "message", "user":
                surface.append(Message("user", _parts(item["content"])))
            case "reasoning", _:
                surface.append(_unseal(item["encrypted_content"]))
            case "message", _:
                begun = _pop_answer(surface, unless_spoken=True)
                surface.append(replace(begun, parts=_parts(item["content"])))
            case "function_call" | "custom_tool_call", _:
                text = item.get("arguments", json.dumps({"input": item.get("input")}))
                begun = _pop_answer(surface, unless_spoken=False)
                call = ToolCall(item["call_id"], item["name"], text)
                surface.append(replace(begun, calls=(*begun.calls, call)))
            case "function_call_output" | "custom_tool_call_output", _:
                surface.append(ToolResult(item["call_id"], "completed", _parts(item["output"])))
    return "\n\n".join(instructions), surface


def to_input(message: Message) -> list[Json]:
    """What the user said, as `turn/steer` takes it."""
    return [_part(part, "text", "image", "url") for part in message.parts]


def to_tool_reply(result: ToolResult) -> Json:
    """Convert a tool's result to the answer to `item/tool/call`."""
    content = [_part(part, "inputText", "inputImage", "imageUrl") for part in result.parts]
    return {"success": result.status == "completed", "contentItems": content}


def arguments_of(text: str) -> Json:
    """Parse a call's arguments. Return an empty dict unless the text is a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    return {}


def _answer(message: Message, sealed: bool) -> Iterator[Json]:
    if sealed and (message.reasoning or message.provider_data):
        data = message.provider_data
        seal = json.dumps([message.reasoning, data and asdict(data)])
        yield {"type": "reasoning", "summary": [], "encrypted_content": seal}
    if texts := [part.text for part in message.parts if isinstance(part, Text)]:
        content = [{"type": "output_text", "text": text} for text in texts]
        data = message.provider_data
        phase = data.data if data and data.origin == LOGIN_ORIGIN and not sealed else {}
        yield {"type": "message", "role": "assistant", "content": content, **phase}
    for call in message.calls:
        yield {
            "type": "function_call",
            "call_id": call.call_id,
            "name": tool_alias(call.name),
            "arguments": call.arguments,
        }


def _unseal(seal: str) -> Message:
    reasoning, data = json.loads(seal)
    return Message("assistant", reasoning=reasoning, provider_data=data and ProviderData(**data))


def _pop_answer(surface: list[SurfaceItem], *, unless_spoken: bool) -> Message:
    """Remove and return the assistant message that the next item continues, or a new one."""
    match surface[-1:]:
        case [Message("assistant", parts, calls=calls) as last] if not (
            unless_spoken and (parts or calls)
        ):
            surface.pop()
            return last
    return Message("assistant")


def _content(part: Part) -> Json:
    return _part(part, "input_text", "input_image", "image_url")


def _part(part: Part, text_type: str, image_type: str, url_field: str) -> Json:
    """Codex spells the same two shapes differently in each message."""
    if isinstance(part, Text):
        return {"type": text_type, "text": part.text}
    return {"type": image_type, url_field: f"data:{part.media_type};base64,{part.data}"}


def _parts(content: str | list[Json]) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return tuple(
        _image(part["image_url"]) if "image_url" in part else Text(part.get("text", ""))
        for part in content
    )


def _image(url: str) -> Image:
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return Image(media_type, data)

"""The content blocks of a prompt. ACP cannot put history into a session, so it goes in as text."""

import json
from collections.abc import Sequence
from pathlib import Path

from runtime_bridge import Image, Message, SurfaceItem, Text

from .peer import Json

_PROMPTS = Path(__file__).with_name("prompts")
_NO_IMAGES = "[An image is left out here, since this harness takes none.]"


def context_blocks(
    instructions: str, history: Sequence[SurfaceItem], *, images: bool
) -> list[Json]:
    """Return the blocks that give a harness the instructions and the history it lacks."""
    blocks = [_prompt("instructions", instructions=instructions)] if instructions else []
    if lines := [_line(item) for item in history if item.parts or getattr(item, "calls", ())]:
        blocks.append(_prompt("history", history="\n".join(lines)))
    pictures = [part for item in history for part in item.parts if isinstance(part, Image)]
    return blocks + [_block(picture, images=True) for picture in pictures if images]


def message_blocks(messages: Sequence[Message], *, images: bool) -> list[Json]:
    """Return the content blocks of the user's messages."""
    return [_block(part, images=images) for message in messages for part in message.parts]


def _prompt(name: str, **values: str) -> Json:
    return {"type": "text", "text": (_PROMPTS / f"{name}.md").read_text().format(**values) + "\n"}


def _block(part: Text | Image, *, images: bool) -> Json:
    if isinstance(part, Image) and images:
        return {"type": "image", "mimeType": part.media_type, "data": part.data}
    return {"type": "text", "text": part.text if isinstance(part, Text) else _NO_IMAGES}


def _line(item: SurfaceItem) -> str:
    """JSON, so that no tool's output can pass for the user's words or end the record."""
    fields: Json
    if isinstance(item, Message):
        calls = [{"id": c.call_id, "tool": c.name, "arguments": c.arguments} for c in item.calls]
        fields = {"role": item.role, "source": item.source, "text": item.text, "calls": calls}
    else:
        fields = {"role": "tool", "id": item.call_id, "status": item.status, "text": item.text}
    fields["images"] = sum(isinstance(part, Image) for part in item.parts)
    return json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False)

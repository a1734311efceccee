"""An editor's prompt as the input of a turn."""

from collections.abc import Sequence
from urllib.parse import unquote

from acp import RequestError, schema

from hostd.client.types import ImagePart, TextPart


def turn_input(blocks: Sequence[object]) -> list[TextPart | ImagePart]:
    """Convert the content blocks of an editor's prompt to a turn's input."""
    return [_part(block) for block in blocks]


def _part(block: object) -> TextPart | ImagePart:
    if isinstance(block, schema.EmbeddedResourceContentBlock):
        block = block.resource
    match block:
        case schema.TextContentBlock(text=text):
            return {"type": "text", "text": text}
        case schema.ResourceContentBlock(uri=uri):
            return {"type": "text", "text": _place(uri)}
        case schema.TextResourceContents(uri=uri, text=text):
            return {"type": "text", "text": f'<file path="{_place(uri)}">\n{text}\n</file>'}
        case (
            schema.ImageContentBlock(mime_type=kind, data=data)
            | schema.BlobResourceContents(mime_type=str(kind), blob=data)
        ) if kind.startswith("image/"):
            return {"type": "image", "media_type": kind, "data": data}
        case schema.BlobResourceContents(uri=uri):
            return {"type": "text", "text": _place(uri)}
    raise RequestError(-32602, "A prompt may have text, images and files, but no audio.")


def _place(uri: str) -> str:
    """Convert a file URI to a path, which is what tools take."""
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri

"""Converts a server's result to a tool output.

Images are validated: an image stays in the history, so one that a provider rejects would fail every
later request.
"""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from runtime_bridge import Image, ToolContext, ToolOutput, spill

MAX_IMAGES = 8
MAX_IMAGE = 5 << 20
"""Characters of base64, which is the strictest provider's limit."""

_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


def output_of(
    blocks: Sequence[Mapping[str, Any]], structured: object = None, *, failed: bool = False
) -> ToolOutput:
    """Convert MCP content blocks, and any structured result, to a `ToolOutput`."""
    texts: list[str] = []
    images: list[Image] = []
    for block in blocks:
        block = block.get("resource", block)
        if "text" in block:
            texts.append(block["text"])
        elif (data := block.get("data", block.get("blob"))) is None:
            link = (block.get(key) for key in ("uri", "name", "description"))
            texts.append(f"[resource: {', '.join(filter(None, link))}]")
        elif len(images) < MAX_IMAGES and (image := _image(data)):
            images.append(image)
            texts.append(f"[{image.media_type}]")
        else:
            kind = block.get("mimeType", "binary data")
            texts.append(f"[{kind}, {len(data) * 3 // 4:,} bytes: it cannot be shown]")
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(to_json(structured))
    return ToolOutput("\n".join(texts), failed=failed, images=tuple(images))


def bounded(output: ToolOutput, context: ToolContext, mask: Callable[[str], str]) -> ToolOutput:
    """Mask the output. If the gate will shorten it, also save the full text to a file."""
    text = mask(output.text)
    if len(text) > context.output_limit and not context.results_filtered:
        text += f"\n[{spill(context.temp_dir, text)}]"
    return replace(output, text=text)


def to_json(value: object) -> str:
    """Encode a value as JSON, without escaping non-ASCII text."""
    return json.dumps(value, ensure_ascii=False)


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Whether the text already repeats the structured result, as the specification advises."""
    inner = structured
    if isinstance(structured, dict) and len(structured) == 1:  # as SDKs wrap a plain value
        [inner] = structured.values()
    values = list(map(_parsed, texts))
    return structured in values or inner in values or inner in texts or inner in (values, texts)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _image(data: str) -> Image | None:
    try:
        content = base64.b64decode(data) if len(data) <= MAX_IMAGE else b""
    except ValueError:
        return None
    known = _MAGIC.match(content)
    return known and Image(f"image/{known.lastgroup}", base64.b64encode(content).decode())

"""`view_image`: show the model a picture from disk.

The type comes from the bytes. The Host scales each image before a model gets it.
"""

import base64
import re

import anyio.to_thread

from runtime_bridge import Effects, HostError, Image, ToolContext, ToolOutput

from .files import MIB, check_readable, locate, read_file

MAX_BYTES = 20 * MIB

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
}


async def inspect_image(context: ToolContext, path: str) -> Effects:
    """Tell the gate which file the call reads."""
    return Effects(reads=(locate(context, path),))


async def view_image(context: ToolContext, path: str) -> ToolOutput:
    """Look at a PNG, JPEG, GIF or WebP file, such as a screenshot or a chart."""
    file = locate(context, path)
    check_readable(file, context.limits)
    content = await anyio.to_thread.run_sync(read_file, file, MAX_BYTES)
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            image = Image(media_type, base64.b64encode(content).decode())
            return ToolOutput(f"{path}: {media_type}, {len(content):,} bytes", images=(image,))
    raise HostError(f"{path} is not a PNG, JPEG, GIF or WebP image. Convert it first.")

"""Decodes images with Pillow, and makes each one that every provider accepts.

It runs in a process of its own, since decoding takes long and the bytes are not trusted.
"""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_EDGE = 2_000
"""In pixels. Anthropic refuses more in a request with many images, and no model sees more."""
MAX_ENCODED = 1 << 20
"""In characters of base64."""
MAX_PIXELS = 100_000_000

_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
_ORIENTATION = 0x0112


def scale_all(images: Sequence[tuple[str, str]]) -> list[tuple[str, str] | str | None]:
    """For each media type and base64 text, return a new pair, None if it is fine, or a fault."""
    return [_scale(*image) for image in images]


def _scale(media_type: str, data: str) -> tuple[str, str] | str | None:
    from PIL import Image, ImageOps

    Image.MAX_IMAGE_PIXELS = None  # checked below, with a message
    try:
        image = Image.open(io.BytesIO(base64.b64decode(data)), formats=list(_TYPES))
        if image.width * image.height > MAX_PIXELS:
            return f"it has more than {MAX_PIXELS:,} pixels"
        image.load()
        if (
            max(image.size) <= MAX_EDGE
            and len(data) <= MAX_ENCODED
            and _TYPES.get(image.format or "") == media_type
            and not getattr(image, "is_animated", False)
            and image.getexif().get(_ORIENTATION, 1) == 1
        ):
            return None
        return _encoded(_opaque(ImageOps.exif_transpose(image)), lossless=image.format != "JPEG")
    except Exception:  # Pillow's decoders raise errors of many kinds
        return "it is damaged, or is not a PNG, JPEG, GIF or WebP image"


def _opaque(image: "Image") -> "Image":
    """Convert to 8-bit RGB. What was transparent turns white, so that dark lines stay visible."""
    from PIL import Image

    if image.mode.startswith("I"):  # 16-bit grey, which converting would clip to white
        image = image.point(lambda value: value / 256).convert("L")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _encoded(image: "Image", *, lossless: bool) -> tuple[str, str]:
    """Try PNG, which keeps text sharp, and then JPEG at ever smaller sizes."""
    image.thumbnail((MAX_EDGE, MAX_EDGE))
    kind = "PNG" if lossless else "JPEG"
    while True:
        image.save(buffer := io.BytesIO(), kind, quality=85, compress_level=3)
        if len(data := base64.b64encode(buffer.getvalue())) <= MAX_ENCODED:
            return _TYPES[kind], data.decode()
        if kind == "JPEG":
            image.thumbnail((max(image.size) * 3 // 4,) * 2)
        kind = "JPEG"

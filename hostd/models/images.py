"""Replaces each image in a request with one that providers accept. The log keeps the original."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import anyio

from runtime_bridge import Image, Part, SurfaceItem, Text

from ..offload import in_process
from .scaling import MAX_ENCODED, scale_all

MAX_IMAGES = 20
MAX_IMAGE_BYTES = 8 << 20
"""What the images of one request may add up to, as they are sent."""

_MAX_KEPT = 1_000
_MAX_KEPT_BYTES = 32 << 20


class ScaledImages:
    """Scales images, and keeps the latest results, since each request repeats the last one's."""

    def __init__(self) -> None:
        self._kept: dict[int, Part | None] = {}
        """By the original's hash, the least recently used first. None if it is fine as it is."""
        self._processes = anyio.CapacityLimiter(4)  # many sessions may begin at once

    async def apply(self, surface: Sequence[SurfaceItem]) -> Sequence[SurfaceItem]:
        """Return the surface with its images scaled, and a note for each that is damaged."""
        if not (images := {hash(image): image for image in images_of(surface)}):
            return surface
        results = {key: self._kept[key] for key in images if key in self._kept}
        if new := {key: image for key, image in images.items() if key not in results}:
            originals = [(image.media_type, image.data) for image in new.values()]
            async with self._processes:
                scaled = await in_process(scale_all, originals)
            results |= zip(new, map(_as_part, scaled), strict=True)
        self._keep(results)
        if not any(results.values()):
            return surface

        def sendable(part: Part) -> Part:
            return (isinstance(part, Image) and results[hash(part)]) or part

        return [replace(item, parts=tuple(map(sendable, item.parts))) for item in surface]

    def _keep(self, results: dict[int, Part | None]) -> None:
        self._kept = {key: part for key, part in self._kept.items() if key not in results} | results
        size = sum(len(part.data) for part in self._kept.values() if isinstance(part, Image))
        while size > _MAX_KEPT_BYTES or len(self._kept) > _MAX_KEPT:
            if isinstance(oldest := self._kept.pop(next(iter(self._kept))), Image):
                size -= len(oldest.data)


def images_of(items: Iterable[SurfaceItem]) -> list[Image]:
    """Return the images in some items, in order."""
    return [part for item in items for part in item.parts if isinstance(part, Image)]


def share_of_limit(images: Sequence[Image]) -> float:
    """How much of a request's room for images these take. Above 1, they do not fit."""
    size = sum(min(len(image.data), MAX_ENCODED) for image in images)
    return max(len(images) / MAX_IMAGES, size / MAX_IMAGE_BYTES)


def _as_part(scaled: tuple[str, str] | str | None) -> Part | None:
    if isinstance(scaled, str):
        return Text(f"[An image was left out: {scaled}.]")
    return Image(*scaled) if scaled else None

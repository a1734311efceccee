"""Finds the image that a server refuses, so that the others are still sent."""

import re
from collections import deque
from collections.abc import Iterator, Set
from dataclasses import replace

from runtime_bridge import Image, ModelRequest, Part, Text

_ABOUT_IMAGES = re.compile(r"image|\bvision|multi-?modal", re.IGNORECASE)
_NOTE = Text("[An image was left out: this model's server does not take it.]")


class RefusedImages:
    """Remembers, by their hashes, the latest images that each server and model has refused."""

    def __init__(self) -> None:
        self._refused: deque[tuple[str, str, int]] = deque(maxlen=1_000)

    def leave_out(self, request: ModelRequest, suspects: Set[Image] = frozenset()) -> ModelRequest:
        """Replace the refused images, and the suspects, with a note."""
        if not (suspects or self._refused):
            return request

        def sendable(part: Part) -> Part:
            bad = isinstance(part, Image) and (part in suspects or self._knows(request, part))
            return _NOTE if bad else part

        surface = [
            replace(item, parts=parts)
            if (parts := tuple(map(sendable, item.parts))) != item.parts
            else item
            for item in request.surface
        ]
        return replace(request, surface=surface)

    def suspects(self, request: ModelRequest) -> Iterator[Set[Image]]:
        """Yield what to try leaving out: each image alone, from the newest, and then them all."""
        parts = (part for item in reversed(request.surface) for part in reversed(item.parts))
        images = [p for p in dict.fromkeys(parts) if isinstance(p, Image)]
        images = [image for image in images if not self._knows(request, image)]
        yield from ({image} for image in images)
        if len(images) > 1:
            yield set(images)

    def remember(self, request: ModelRequest, images: Set[Image]) -> None:
        """Note that the request worked only without these images."""
        self._refused.extend(_key(request, image) for image in images)

    def _knows(self, request: ModelRequest, image: Image) -> bool:
        return _key(request, image) in self._refused


def blames_an_image(message: str) -> bool:
    """Whether a server's error message is about images."""
    return _ABOUT_IMAGES.search(message) is not None


def _key(request: ModelRequest, image: Image) -> tuple[str, str, int]:
    return request.route.base_url, request.route.model, hash(image)

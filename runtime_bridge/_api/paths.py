"""Compares paths. Each turn does so hundreds of times, and pathlib is slow at it."""

from collections.abc import Iterable
from pathlib import PurePath


def is_within(path: PurePath, roots: Iterable[PurePath]) -> bool:
    """Return whether `path` is one of the absolute `roots`, or below one. It follows no link."""
    parts = path.parts
    for root in roots:  # noqa: SIM110 (`any` takes twice as long)
        if parts[: len(above := root.parts)] == above:
            return True
    return False

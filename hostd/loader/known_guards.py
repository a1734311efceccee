"""Tells whether a plugin that is not running would check calls or their results."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import structlog

from runtime_bridge import HostError, write_atomically

from .recovery import GUARD_HOOKS
from .sources import Source, is_built_in

_DEFINED = re.compile(
    rf"""(?:\bdef\s+|\bspecname\s*=\s*["'])({"|".join(GUARD_HOOKS)})\b""".encode()
)


class KnownGuards:
    """The guard hooks that each plugin had when it last loaded, in a file named after it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def remembered(self, name: str) -> set[str] | None:
        """Return None for a plugin that has never loaded."""
        with suppress(OSError, ValueError):
            return set((self._folder / name).read_text().split()) & set(GUARD_HOOKS)
        return None

    def remember(self, name: str, hooks: Collection[str]) -> None:
        """Note what a plugin has now. That it has none is worth knowing too."""
        if set(hooks) != self.remembered(name):
            try:
                write_atomically(self._folder / name, "\n".join(sorted(hooks)))
            except HostError as error:
                structlog.get_logger().warning("guards not saved", plugin=name, cause=str(error))

    def forget(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()

    def expected(self, name: str, source: Source) -> set[str]:
        """Return those that it had, and those that its code defines now.

        Code that has never loaded and cannot be read may have any.
        """
        before = self.remembered(name)
        try:
            defined = _defined_in(source.root)
        except (OSError, ValueError, HostError):
            defined = set(GUARD_HOOKS) if before is None else set()
        if is_built_in(source):  # their other hooks serve their own tools
            return defined & {"hostd_verdict"}
        return defined.union(before or ())


def _defined_in(root: Path) -> set[str]:
    """It reads text, since the code may not even parse."""
    if not (files := [file for file in (root, *root.rglob("*.py")) if file.is_file()]):
        raise FileNotFoundError(root)
    return {name.decode() for file in files for name in _DEFINED.findall(file.read_bytes())}

"""Chooses which entries of the machine's /tmp a command sees, read-only, in the session's."""

# This runs for each command, over a folder that can be large, and pathlib is slow at that.
# ruff: noqa: PTH112, PTH208
import heapq
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runtime_bridge import is_mount_point

MAX_UNNAMED = 16
"""Each entry costs a mount for each command, so of those that nothing names, the newest count."""


class PrivateTmp:
    """A session's temp folder, in its role as /tmp."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: dict[str, float] = {}
        """When each of the machine's entries was made, or 0 for another user's."""

    def visible_entries(self, paths: Iterable[Path], texts: Iterable[str]) -> list[str]:
        """Return the entries that `paths` lie in or `texts` name, and the user's newest others."""
        self._seen = {
            name: self._seen[name] if name in self._seen else _made_by_user(name)
            for name in _names("/tmp")
        }
        own = self._tidy(keep=self._seen)
        free = self._seen.keys() - own
        text = "\0".join(text for text in texts if "/tmp/" in text)
        shown = {path.parts[2] for path in paths if path.parts[1:2] == ("tmp",) and path.parts[2:]}
        shown.update(name for name in free if f"/tmp/{name}" in text)
        newest = heapq.nlargest(MAX_UNNAMED, free, key=self._seen.__getitem__)
        return [*shown.union(name for name in newest if self._seen[name])]

    def close(self) -> None:
        """Leave only the session's own entries in the folder."""
        self._tidy(keep={})

    def _tidy(self, keep: dict[str, float]) -> set[str]:
        """Remove the mount points that are not in `keep`. Return the session's own entries."""
        own = set()
        for name in _names(self.folder):
            if not is_mount_point(path := f"{self.folder}/{name}"):
                own.add(name)
            elif name not in keep:
                with suppress(OSError):
                    (os.rmdir if os.path.isdir(path) else os.unlink)(path)
        return own


def _made_by_user(name: str) -> float:
    with suppress(OSError):
        if (status := os.lstat(f"/tmp/{name}")).st_uid == os.geteuid():
            return status.st_ctime
    return 0


def _names(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []

"""Chooses which entries of the machine's /tmp a command sees, read-only, in the session's."""

# This runs for each command, over a folder that can be large, and pathlib is slow at that.
# ruff: noqa: PTH112, PTH208
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path

from runtime_bridge import is_mount_point

MAX_UNNAMED = 16
"""Each entry costs a mount for each command, so of those that nothing names, the newest count."""

_COARSEST_CLOCK = 1.0
"""A second change to a folder within so many seconds may leave its time as it is."""


class PrivateTmp:
    """A session's temp folder, in its role as /tmp."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: dict[str, float] = {}
        """When each of the machine's entries was made, or 0 for another user's. Newest first."""
        self._listed: float | None = None
        """The ctime of the machine's /tmp for which that holds."""

    def visible_entries(self, paths: Iterable[Path], texts: Iterable[str]) -> list[str]:
        """Return the entries that `paths` lie in or `texts` name, and the user's newest others."""
        self._list_machines_entries()
        own = self._tidy(keep=self._seen)
        shown = {path.parts[2] for path in paths if path.parts[1:2] == ("tmp",) and path.parts[2:]}
        if text := "\0".join(text for text in texts if "/tmp/" in text):
            shown.update(name for name in self._seen if f"/tmp/{name}" in text and name not in own)
        users = (name for name, made in self._seen.items() if made and name not in own)
        return [*shown.union(islice(users, MAX_UNNAMED))]

    def _list_machines_entries(self) -> None:
        if (changed := Path("/tmp").stat().st_ctime) == self._listed:
            return
        self._listed = changed if time.time() - changed > _COARSEST_CLOCK else None
        seen = self._seen
        made = {
            name: seen[name] if name in seen else _made_by_user(name) for name in _names("/tmp")
        }
        self._seen = dict(sorted(made.items(), key=itemgetter(1), reverse=True))

    def close(self) -> None:
        """Leave only the session's own entries in the folder."""
        self._tidy(keep=())

    def _tidy(self, keep: Collection[str]) -> set[str]:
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

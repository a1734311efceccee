"""Chooses which entries of the machine's /tmp a command sees, read-only, in the session's."""

# This runs for each command, over a folder that can be large, and pathlib is slow at that.
# ruff: noqa: PTH112, PTH116, PTH208
import os
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path

from runtime_bridge import is_mount_point

MAX_UNNAMED = 16
"""Each entry costs a mount for each command, so of those that nothing names, the newest count."""

_COARSEST_CLOCK = 1.0
"""A second change to a folder within so many seconds may leave its time as it is."""
_TIMES_LAST = 30.0
"""Seconds after which the entries' own times are read again. They only decide the order."""


class MachineTmp:
    """The entries of the machine's /tmp, which all sessions look at."""

    def __init__(self) -> None:
        self._entries: dict[str, float] = {}
        self._version: float | None = None
        """The folder's ctime when it was listed, unless that may hide a later change."""
        self._dated = 0.0

    def entries(self) -> Mapping[str, float]:
        """Return each entry's time, or 0 for another user's. The newest come first."""
        now, version = time.time(), os.stat("/tmp").st_ctime
        if abs(now - self._dated) > _TIMES_LAST:
            self._entries, self._version, self._dated = {}, None, now
        if version != self._version:
            self._version = version if now - version > _COARSEST_CLOCK else None
            known = self._entries
            times = {n: known[n] if n in known else _made_by_user(n) for n in _names("/tmp")}
            self._entries = dict(sorted(times.items(), key=itemgetter(1), reverse=True))
        return self._entries


class PrivateTmp:
    """A session's temp folder, in its role as /tmp."""

    def __init__(self, folder: Path, machine: MachineTmp) -> None:
        self.folder = folder
        self._machine = machine

    def visible_entries(self, paths: Iterable[Path], texts: Iterable[str]) -> list[str]:
        """Return the entries that `paths` lie in or `texts` name, and the user's newest others."""
        entries = self._machine.entries()
        own = self._tidy(keep=entries)
        shown = {path.parts[2] for path in paths if path.parts[1:2] == ("tmp",) and path.parts[2:]}
        if text := "\0".join(text for text in texts if "/tmp/" in text):
            shown.update(name for name in entries if f"/tmp/{name}" in text and name not in own)
        users = (name for name, made in entries.items() if made and name not in own)
        return [*shown.union(islice(users, MAX_UNNAMED))]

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

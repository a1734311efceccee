"""Chooses which entries of the machine's /tmp a command sees, read-only, in the session's."""

import heapq
import os
from contextlib import suppress
from pathlib import Path

from runtime_bridge import is_mount_point

from .backend import Command

MAX_UNNAMED = 32
"""Each entry costs a mount for each command, so of those that nothing names, the newest count."""


def visible_entries(command: Command) -> list[str]:
    """Return the entries that the command or its limits name, and the user's newest others."""
    limits = command.limits
    assert limits.temp
    paths = (command.cwd, *limits.writable, *limits.readable, *limits.homes, *limits.watched)
    needed = {path.parts[2] for path in paths if path.parts[1:2] == ("tmp",) and path.parts[2:]}
    text = "\0".join(word for word in (*command.argv, *command.env.values()) if "/tmp/" in word)
    own = {entry.name for entry in _entries(limits.temp) if not is_mount_point(entry.path)}
    others: dict[str, float] = {}
    for entry in _entries(Path("/tmp")):
        if entry.name in own:
            continue
        if f"/tmp/{entry.name}" in text:
            needed.add(entry.name)
        with suppress(OSError):
            if (status := entry.stat(follow_symlinks=False)).st_uid == os.geteuid():
                others[entry.name] = status.st_ctime
    return [*needed.union(heapq.nlargest(MAX_UNNAMED, others, key=others.__getitem__))]


def remove_mount_points(temp: Path, *, only_of_missing: bool) -> None:
    """Remove the empty entries on which those of the machine's /tmp were mounted."""
    for entry in _entries(temp):
        needed = only_of_missing and os.path.lexists(f"/tmp/{entry.name}")
        if not needed and is_mount_point(entry.path):
            with suppress(OSError):
                (os.rmdir if entry.is_dir() else os.unlink)(entry.path)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []

"""Overflow files, which hold output that is too long for the model. All share one budget."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_SPILLED_BYTES = 16 << 20
MAX_SPILLED_IN_ALL = 256 << 20
"""For the overflow files of all sessions, but at most a quarter of their file system."""


def make_room_to_spill(folder: Path) -> int:
    """Delete the oldest overflow files until one more fits in a temp folder. Return its limit."""
    budget = min(MAX_SPILLED_IN_ALL, shutil.disk_usage(folder.parent).total // 4)
    limit = min(MAX_SPILLED_BYTES, budget // 2)
    files = []
    for file in folder.parent.glob("*/output-????????.log"):
        with suppress(OSError):
            status = file.lstat()
            files.append((status.st_mtime_ns, status.st_size, file))
    kept = limit
    for _, size, file in sorted(files, reverse=True):
        if (kept := kept + size) > budget:
            with suppress(OSError):
                file.unlink()
    return limit


def spill(folder: Path, text: str) -> str:
    """Save a masked text in a session's temp folder. Return a sentence that says where it is."""
    data = text.encode(errors="replace")
    try:
        limit = make_room_to_spill(folder)
        descriptor, path = tempfile.mkstemp(".log", "output-", folder)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data[:limit])
    except OSError as error:
        return f"The rest could not be saved: {error.strerror}"
    if len(data) > limit:
        return f"The first {limit / (1 << 20):.3g} MiB are in {path}"
    return f"The whole result is in {path}"

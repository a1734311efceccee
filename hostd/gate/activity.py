"""Whether any agent is acting, in any Host of this home, and since when none has been.

One file says it. A Host shares a lock on it while its agents act. The last to finish empties it,
so its time is when the quiet began, and a crash leaves it full.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class Activity:
    """Counts the agents that are acting, and tells since when none has been."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._actors = 0
        self._lock: BinaryIO | None = None

    def quiet_since(self) -> int | None:
        """In nanoseconds. None while an agent acts, and if that is not known."""
        with suppress(OSError):
            status = self._file.stat()
            if not (self._actors or status.st_size):
                return status.st_mtime_ns
        return None

    def enter(self) -> None:
        self._actors += 1
        if self._lock is None:
            with suppress(OSError):
                self._file.parent.mkdir(mode=0o700, exist_ok=True)
                self._lock = self._file.open("ab", buffering=0)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
                os.ftruncate(self._lock.fileno(), 1)

    def leave(self) -> None:
        self._actors -= 1
        if self._lock and not self._actors:
            with self._lock as lock, suppress(OSError):
                self._lock = None
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.ftruncate(lock.fileno(), 0)
                finally:  # a fork may hold a copy of the descriptor
                    fcntl.flock(lock, fcntl.LOCK_UN)

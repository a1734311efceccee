"""The ids of background commands. They are on disk, since a conversation outlasts the daemon."""

import fcntl
import shutil
from contextlib import suppress
from pathlib import Path


class BackgroundIds:
    """Hands out ids, and remembers those whose end a session's model has not been told of."""

    def __init__(self, folder: Path) -> None:
        self._counter = folder / "last-background-id"
        self._open = folder / "background"

    def take(self, session_id: str) -> int:
        """Return an id that no Host of this home has given out."""
        with self._counter.open("a+") as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            counter.seek(0)
            last = counter.read().strip()
            id = int(last) + 1 if last.isdecimal() else 1
            counter.truncate(0)
            counter.write(f"{id}\n")
        (self._open / session_id).mkdir(parents=True, exist_ok=True)
        (self._open / session_id / str(id)).touch()
        return id

    def untold(self, session_id: str) -> list[int]:
        """Return the ids that the session's model takes to be running."""
        return sorted(int(file.name) for file in (self._open / session_id).glob("[0-9]*"))

    def mark_told(self, session_id: str, id: int) -> None:
        """Note that the model knows of a command's end."""
        with suppress(OSError):
            (self._open / session_id / str(id)).unlink()
            (self._open / session_id).rmdir()

    def forget(self, session_id: str) -> None:
        """Remove what is stored for a session."""
        shutil.rmtree(self._open / session_id, ignore_errors=True)

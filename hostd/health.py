"""Finds what is broken or switched off, for `hostd status`, doctor and Studio."""

import errno
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import anyio.to_thread

from runtime_bridge import Check
from runtime_bridge.kernel import Stamp, stamp

from .home import Home

_SPARE_DESCRIPTORS = 32
_SPARE_BYTES = 256 << 10
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Health:
    """The `health` service: checks the machine's resources, and the plugins' databases."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._databases: dict[Path, tuple[Stamp, Check | None]] = {}

    def shortage(self) -> str | None:
        """What the Host lacks to do new work right now, if anything."""
        try:
            with ExitStack() as held:
                file = held.enter_context(tempfile.TemporaryFile(dir=self._home.path, buffering=0))
                for _ in range(_SPARE_DESCRIPTORS):
                    held.callback(os.close, os.dup(file.fileno()))
                left = _SPARE_BYTES
                while left:
                    left -= file.write(bytes(left))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                return f"The Host is out of file descriptors: {error.strerror}."
            return f"The Host cannot write to the disk at {self._home.path}: {error.strerror}."
        for folder in (self._home.audit, self._home.sessions):
            if folder.exists() and not os.access(folder, os.W_OK):
                return f"The Host may not write to {folder}."
        return None

    async def checks(self) -> list[Check]:
        """The problems found. A database is read again only if its file has changed."""
        if shortage := self.shortage():
            return [Check("host", "error", shortage, "Queued jobs wait until that is fixed.")]
        return await anyio.to_thread.run_sync(list, self._damaged(), abandon_on_cancel=True)

    def _damaged(self) -> Iterator[Check]:
        for path in sorted(self._home.plugin_data.glob("*/data.sqlite")):
            checked, problem = self._databases.get(path, (None, None))
            if checked != (current := stamp(path)):
                problem = _check_database(path)
                self._databases[path] = current, problem
            if problem:
                yield problem


def _check_database(path: Path) -> Check | None:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            finding = database.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        finding = str(error) if error.sqlite_errorcode & 0xFF in _DAMAGE else "ok"
    if finding == "ok":
        return None
    plugin = path.parent.name
    return Check(
        plugin,
        "error",
        f"The plugin {plugin} cannot work: {path} is damaged ({finding.splitlines()[-1]}).",
        "The file was kept. Restore it from a backup, or move it away to start with no data."
        f" Then run `hostd plugin reload {plugin}`.",
    )

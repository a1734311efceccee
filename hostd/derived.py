"""An SQLite index over append-only files, which stay the only truth.

The index is brought up to date before each question. If it is missing, damaged or of another
layout, it is built again. Work starts in a thread, and moves to a process of its own once it turns
out to be large. So the functions that are passed in must be picklable, and safe to start over.
"""

import math
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import anyio
import anyio.to_thread

from runtime_bridge.protocol.errors import HostError

from .offload import in_process

T = TypeVar("T")

_PYTHON_SECONDS = 0.03  # of CPU time in a thread, while it holds the GIL
_SQL_SECONDS = 0.5
_SQL_STEPS_PER_CHECK = 100_000
_BUSY_SECONDS = 60.0
_TAIL = 256
_NOT_DAMAGE = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_BUSY),
)


class _TooLarge(Exception):
    """The work does not fit in a thread."""


class Database(sqlite3.Connection):
    """A connection to an index, for one piece of work."""

    in_thread = False
    _first_step: float | None = None
    _cursors: tuple[sqlite3.Cursor, ...] = ()

    def step(self) -> None:
        """Call this before each step of a loop that grows with the files."""
        if self.in_thread:
            self._first_step = self._first_step or time.thread_time()
            if time.thread_time() - self._first_step > _PYTHON_SECONDS:
                raise _TooLarge

    def rows(self, query: str, values: Sequence[object]) -> sqlite3.Cursor:
        """Rows that are read as they are needed. Half-read, they would keep the file open."""
        cursor = self.execute(query, values)
        self._cursors = (*self._cursors, cursor)
        return cursor

    def close(self) -> None:
        for cursor in self._cursors:
            cursor.close()
        super().close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction. Another Host on the same home may have written just before it."""
        self.execute("BEGIN IMMEDIATE")
        with self:
            yield


class Bookmark(NamedTuple):
    """How far a file has been indexed."""

    end: int = 0
    checksum: int = 0
    """Of the bytes just before `end`."""
    size: int = -1
    changed: int = 0

    @classmethod
    def at(cls, file: BinaryIO, end: int, status: os.stat_result | None) -> "Bookmark":
        """`status` is the file's from before it was read, or None if more is left to read."""
        tail = os.pread(file.fileno(), min(end, _TAIL), max(end - _TAIL, 0))
        seen = (status.st_size, status.st_ctime_ns) if status else ()
        return cls(end, zlib.crc32(tail), *seen)

    def is_current(self, status: os.stat_result) -> bool:
        return (self.size, self.changed) == (status.st_size, status.st_ctime_ns)

    def still_fits(self, file: BinaryIO, status: os.stat_result) -> bool:
        """Whether the file has only grown. If not, it must be indexed from its start."""
        return status.st_size > self.size and self.at(file, self.end, None)[:2] == self[:2]


def storable(value: object) -> str:
    """A value as text that SQLite takes, and compares whole."""
    return str(value).encode(errors="replace").decode().replace("\0", "?")


class DerivedIndex:
    """One index file. `schema` creates its tables, and a change to it rebuilds the index."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        self.problem: str | None = None
        """Why the file could not be used at the last question."""
        self._schema = schema
        self._updating = anyio.Lock()
        self._processes = anyio.CapacityLimiter(2)

    async def ask(self, update: Callable[[Database], None], question: Callable[[Database], T]) -> T:
        """Run `update`, and then return what `question` returns."""
        try:
            try:
                return await self._ask_file(update, question)
            except sqlite3.Error as error:  # the disk is full, say, but reading must still work
                self.problem = f"{self.path} cannot be written ({error}), so queries are slow."
                async with self._processes:
                    return await in_process(_without_file, self._schema, update, question)
        except OSError as error:
            message = f"Cannot read {error.filename or self.path}: {error.strerror}."
            raise HostError(message, kind="storage", errno=error.errno) from None

    async def erase(self, change: Callable[[Database], None]) -> None:
        """Remove what was derived from deleted files. If that fails, the whole index goes."""
        if self.path.exists():
            try:
                async with self._updating:
                    await self._run(change)
            except (sqlite3.Error, OSError, HostError):
                self._remove()

    async def _ask_file(
        self, update: Callable[[Database], None], question: Callable[[Database], T]
    ) -> T:
        async def attempt() -> T:
            async with self._updating:
                await self._run(update)
            self.problem = None
            return await self._run(question)

        try:
            return await attempt()
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                raise
        self._remove()
        return await attempt()

    async def _run(self, work: Callable[[Database], T]) -> T:
        job = self.path, self._schema, work
        with suppress(_TooLarge):
            return await anyio.to_thread.run_sync(_with_file, *job, True, abandon_on_cancel=True)
        async with self._processes:
            return await in_process(_with_file, *job, False)

    def _remove(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                Path(f"{self.path}{suffix}").unlink()


def _with_file(path: Path, schema: str, work: Callable[[Database], T], in_thread: bool) -> T:
    with suppress(OSError):  # SQLite reports it
        path.parent.mkdir(mode=0o700, exist_ok=True)
    deadline = time.thread_time() + (_SQL_SECONDS if in_thread else math.inf)
    with closing(_open(path, schema)) as database:
        database.in_thread = in_thread
        database.set_progress_handler(lambda: time.thread_time() > deadline, _SQL_STEPS_PER_CHECK)
        try:
            return work(database)
        except sqlite3.OperationalError:
            if time.thread_time() > deadline:
                raise _TooLarge from None
            raise


def _without_file(
    schema: str, update: Callable[[Database], None], question: Callable[[Database], T]
) -> T:
    with closing(_open(":memory:", schema)) as database:
        update(database)
        return question(database)


def _open(path: Path | str, schema: str) -> Database:
    database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, factory=Database)
    try:
        # What is deleted is overwritten, since it may be text from a deleted session.
        database.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        layout = zlib.crc32(schema.encode()) >> 1
        if not (found := database.execute("PRAGMA user_version").fetchone()[0]):
            database.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {schema};"
                f" PRAGMA user_version = {layout}; COMMIT"
            )
        elif found != layout:
            raise sqlite3.DatabaseError("another version of hostd made it")
    except BaseException:
        database.close()
        raise
    return database

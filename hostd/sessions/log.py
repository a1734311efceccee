"""A session's append-only file. Old bytes never change, not even damaged ones."""

import fcntl
import os
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from runtime_bridge import Event, HostError
from runtime_bridge.kernel import storage_error, sync_folder

from ..wire import decode_line, encode_line, now

FORMAT = 2
FILE_NAME = "rollout.jsonl"
MAX_PAGE_BYTES = 8 << 20

_MAX_DAMAGE_NOTES = 20
_BETWEEN_NULS = re.compile(rb"[^\0]+")  # a crash can leave a run of NULs in place of a write


def parse_event(text: bytes) -> Event | None:
    try:
        event = decode_line(text)
    except ValueError:
        return None
    shaped = isinstance(event, dict) and isinstance(event.get("type"), str)
    return event if shaped and type(event.get("seq")) is int and event["seq"] < 1 << 62 else None


class _Found(NamedTuple):
    """An intact event, and its place in the file."""

    event: Event
    line: int
    start: int
    length: int


class SessionLog:
    """One session's locked log file, with an index of its events by number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[str] = []
        self._descriptor = -1
        self._size = self._synced = 0
        self._torn = False
        self._seqs, self._starts, self._lengths = array("q"), array("q"), array("q")

    @property
    def seq(self) -> int:
        """The number of the last event."""
        return self._seqs[-1] if self._seqs else 0

    @property
    def unlinked(self) -> bool:
        """Its file was removed or replaced, so what is appended now would be lost."""
        if self._descriptor < 0 or (held := os.fstat(self._descriptor)).st_nlink:
            return False
        with suppress(OSError):  # some network mounts count no links at all
            return not os.path.samestat(held, self.path.stat())
        return True

    def open(self) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HostError(
                f"Another Host has the session {self.path.parent.name} open."
                " Close it there (session.close), or stop that Host.",
                kind="busy",
            ) from None
        except OSError as error:
            raise storage_error(self.path, error) from None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def discard(self) -> None:
        """Remove a log that could not be written whole, with its folder."""
        with suppress(OSError):
            self.path.unlink(missing_ok=True)
            self.path.parent.rmdir()

    def replay(self) -> Iterator[Event]:
        """Every intact event, once, before the first append. The rest is noted in `damage`."""
        for found, following in pairwise(chain(self._scan(), [None])):
            assert found
            seq = found.event["seq"]
            # A damaged number that is too high must not put all later events out of order.
            if seq <= self.seq or (following and self.seq < following.event["seq"] < seq):
                self.note_damage(f"line {found.line} is out of order")
            else:
                self._index(seq, found.start, found.length)
                yield found.event

    def _scan(self) -> Iterator[_Found]:
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if b"\0" in line:
                    self.note_damage(f"line {number} holds NUL bytes")
                for piece in _BETWEEN_NULS.finditer(line):
                    if event := parse_event(piece[0]):
                        yield _Found(event, number, self._size + piece.start(), len(piece[0]))
                    elif piece[0].strip():
                        self.note_damage(f"line {number} is not an intact event")
                self._size += len(line)
                self._torn = not line.endswith(b"\n")

    def note_damage(self, note: str) -> None:
        if len(self.damage) < _MAX_DAMAGE_NOTES:
            self.damage.append(f"{self.path}: {note}; it was skipped, and its bytes are kept")

    def append(self, fields: Event) -> Event:
        """Write an event at once. If the disk refuses, the file is as it was."""
        event = {"seq": self.seq + 1, "time": now(), **fields}
        line = encode_line(event)
        data = b"\n" + line if self._torn else line
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            self._undo_partial_write()
            raise storage_error(self.path, error) from None
        self._size += len(data)
        self._torn = False
        self._index(event["seq"], self._size - len(line), len(line))
        return event

    async def sync(self) -> None:
        """Return once all that was appended would survive a power cut."""
        if (size := self._size) > self._synced:
            try:
                await anyio.to_thread.run_sync(self._sync_to_disk, self._synced == 0)
            except OSError as error:
                raise storage_error(self.path, error) from None
            self._synced = size

    def page(self, after: int, limit: int) -> Iterator[Event]:
        """A page of events. It ends early once it holds `MAX_PAGE_BYTES`."""
        first, room = bisect_right(self._seqs, after), MAX_PAGE_BYTES
        for index in range(first, min(first + limit, len(self._seqs))):
            yield self._event_at(index)
            if (room := room - self._lengths[index]) <= 0:
                return

    def events(self, after: int = 0) -> Iterator[Event]:
        """The events that the log has now, read one at a time."""
        return map(self._event_at, range(bisect_right(self._seqs, after), len(self._seqs)))

    def _event_at(self, index: int) -> Event:
        line = os.pread(self._descriptor, self._lengths[index], self._starts[index])
        event: Event = decode_line(line)
        if event["type"] == "turn.finished":  # 0.1.0 stored imported turns without these
            return event | {name: event.get(name) for name in ("error", "error_kind")}
        return event

    def _index(self, seq: int, start: int, length: int) -> None:
        self._seqs.append(seq)
        self._starts.append(start)
        self._lengths.append(length)

    def _undo_partial_write(self) -> None:
        with suppress(OSError):
            os.ftruncate(self._descriptor, self._size)
        with suppress(OSError):
            if (size := os.fstat(self._descriptor).st_size) != self._size:
                self._size, self._torn = size, True

    def _sync_to_disk(self, first: bool) -> None:
        getattr(os, "fdatasync", os.fsync)(self._descriptor)
        if first:
            with suppress(FileNotFoundError):  # the session was deleted in its turn
                sync_folder(self.path.parent)

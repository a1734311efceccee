"""The audit folder: a file of records for each day, and `head`, which names the last record.

A daemon and private Hosts may share one home, so each append locks `head` and starts from what it
says. No descriptor is kept between appends: a folder that was removed or made read-only is noticed.
"""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread

from runtime_bridge import HostError
from runtime_bridge.kernel import ensure_format, sync_folder

from ..wire import now
from . import chain
from .chain import ChainCheck, ChainLink

FORMAT = 1

_HEAD_BYTES = 128
_LOCK_TIMEOUT = 2.0
_BLOCK = 1 << 16


class AuditUnavailable(HostError):
    """The audit record cannot be written, so no action may run."""

    kind = "audit_unavailable"


@dataclass(frozen=True, slots=True)
class _Head:
    """The contents of the file `head`: the last record, and where it ends."""

    link: ChainLink
    day: str
    size: int
    """Of that day's file, with the record."""

    @classmethod
    def read(cls, descriptor: int) -> "_Head | None":
        words = os.pread(descriptor, _HEAD_BYTES, 0).decode(errors="replace").split()
        if words[:1] == ["format"] and words[1:] and words[1].isdecimal():
            try:
                ensure_format("The audit record", words[1], FORMAT)
            except HostError as error:
                raise AuditUnavailable(str(error)) from None
        try:
            seq, digest, day, size = words[2:]
            return cls(ChainLink(int(seq), digest), day, int(size))
        except ValueError:
            return None

    def write(self, descriptor: int) -> None:
        text = f"format {FORMAT} {self.link.seq} {self.link.hash} {self.day} {self.size}"
        os.pwrite(descriptor, text.ljust(_HEAD_BYTES - 1).encode() + b"\n", 0)


class AuditLog:
    """Appends hash-chained records to the audit folder, and verifies them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._head = folder / "head"
        self._appended = self._synced = 0
        self._day = self._synced_day = ""

    def append(self, fields: Mapping[str, object]) -> bytes:
        """Write a record at once, and return its line."""
        try:
            with self._locked() as lock:
                head = _Head.read(lock) or self._head_from_records()
                moment = now()
                line, head = self._append({"time": moment, **fields}, head, moment[:10])
                head.write(lock)
        except OSError as error:
            raise self._unavailable(error) from None
        self._appended += 1
        self._day = head.day
        return line

    async def sync(self) -> None:
        """Return once all that was appended would survive a power cut."""
        if (appended := self._appended) > self._synced:
            day = self._day
            try:
                await anyio.to_thread.run_sync(self._sync_to_disk, day)
            except OSError as error:
                raise self._unavailable(error) from None
            self._synced, self._synced_day = appended, day

    def ensure_known_format(self) -> None:
        with self._locked() as lock:
            _Head.read(lock)

    def files(self) -> list[Path]:
        """Oldest first. The stem of each is its day, in UTC."""
        return sorted(self.folder.glob("????-??-??.jsonl"))

    def file_of(self, day: str) -> Path:
        return self.folder / f"{day}.jsonl"

    def verify(self, after: int = 0) -> ChainCheck:
        """Check the chain as it stands now, while others go on appending."""
        if not self.folder.exists():
            return ChainCheck(0, ChainLink())
        try:
            with self._locked(only_reading=True) as lock:
                head = _Head.read(lock)
                sizes = {file: file.stat().st_size for file in self.files()}
            return chain.verify(_placed_lines(sizes), head.link if head else None, after)
        except OSError as error:
            return ChainCheck(0, ChainLink(), f"{error.filename} cannot be read: {error.strerror}.")

    def _append(self, fields: Mapping[str, object], head: _Head, today: str) -> tuple[bytes, _Head]:
        day = max(today, head.day)  # the clock may have been set back
        descriptor = os.open(self.file_of(day), os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            size = os.fstat(descriptor).st_size
            previous, newline = head.link, b""
            if (day, size) != (head.day, head.size):
                # A crash leaves `head` behind the records. If it is ahead, the gap must stay.
                previous = max(previous, self._head_from_records().link, key=lambda at: at.seq)
                newline = b"\n" if size and os.pread(descriptor, 1, size - 1) != b"\n" else b""
            line, link = chain.seal(fields, previous)
            _write_whole(descriptor, newline + line, size)
            return line, _Head(link, day, size + len(newline) + len(line))
        finally:
            os.close(descriptor)

    def _head_from_records(self) -> _Head:
        for file in reversed(self.files()):
            if link := last_link(file):
                return _Head(link, file.stem, -1)
        return _Head(ChainLink(), "", -1)

    @contextmanager
    def _locked(self, *, only_reading: bool = False) -> Iterator[int]:
        try:
            descriptor = os.open(self._head, os.O_RDONLY if only_reading else os.O_RDWR)
        except FileNotFoundError:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(self._head, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _lock(descriptor, fcntl.LOCK_SH if only_reading else fcntl.LOCK_EX)
            yield descriptor
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may hold a copy of the descriptor
        finally:
            os.close(descriptor)

    def _sync_to_disk(self, day: str) -> None:
        descriptor = os.open(self.file_of(day), os.O_WRONLY)
        try:
            getattr(os, "fdatasync", os.fsync)(descriptor)
        finally:
            os.close(descriptor)
        if day != self._synced_day:
            sync_folder(self.folder)

    def _unavailable(self, error: OSError) -> AuditUnavailable:
        return AuditUnavailable(
            f"The audit record in {self.folder} cannot be written: {error.strerror}."
            " No action runs without it. Free some space or fix the permissions, and try again."
        )


def lines_backwards(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        position, carried = stream.seek(0, os.SEEK_END), b""
        while position:
            step = min(position, max(_BLOCK, len(carried)))
            position = stream.seek(position - step)
            carried, *whole = (stream.read(step) + carried).splitlines(keepends=True)
            yield from reversed(whole)
        if carried:
            yield carried


def last_link(file: Path) -> ChainLink | None:
    return next((links[1] for links in map(chain.unseal, lines_backwards(file)) if links), None)


def _placed_lines(sizes: Mapping[Path, int]) -> Iterator[tuple[str, bytes]]:
    for file, left in sizes.items():
        with file.open("rb") as stream:
            for number, line in enumerate(stream, 1):
                if left <= 0:
                    break
                left -= len(line)
                yield f"{file.name}, line {number}", line


def _lock(descriptor: int, mode: int) -> None:
    """Another Host holds the lock for microseconds, unless it was suspended."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError as error:
            if time.monotonic() > deadline:
                raise OSError(error.errno, "another process keeps it locked") from None
            time.sleep(0.0002)


def _write_whole(descriptor: int, data: bytes, size: int) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, size)
        raise

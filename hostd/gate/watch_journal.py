"""Keeps on disk what a project watch compares with, so that a later Host can finish the watch.

A running watch locks its journal and touches it every second. So a journal that is not locked is
a dead Host's, and its time says when that Host died.
"""

import fcntl
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .git_controls import Content, Snapshot

FORMAT = 1
HEARTBEAT = 1.0
"""Seconds between two touches."""

_GRACE_NS = 10_000_000_000  # for a late touch, and for the Host's commands to be killed


@dataclass(frozen=True, slots=True)
class Baseline:
    """The accepted files below one folder, and where an action could change them."""

    accepted: Snapshot
    blind_before: int
    writable: Sequence[Path]
    protected: Sequence[Path]


class WatchJournal:
    """One watch's journal. If it cannot be written, the watch goes on without it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._written: Baseline | None = None

    def write(self, baseline: Baseline) -> None:
        """Write a new file before removing the old one, so that a kill leaves a whole one."""
        if baseline == self._written:
            return
        previous, self._file = self._file, None
        with suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._file = (self._folder / uuid.uuid4().hex).open("xb", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(_encoded(baseline))
            self._written = baseline
        _remove(previous)

    def touch(self) -> None:
        if self._file:
            with suppress(OSError):
                os.utime(self._file.fileno())

    def close(self) -> None:
        _remove(self._file)
        self._file = self._written = None


def abandoned(folder: Path) -> Iterator[tuple[Baseline, int]]:
    """Yield each dead Host's baseline, with the time after which its commands changed nothing.

    A journal is removed when the caller asks for the next one.
    """
    with suppress(OSError):
        for path in list(folder.iterdir()):
            with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
                if not (status := os.fstat(file.fileno())).st_size:
                    continue  # its watch is about to lock it
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (stored := json.load(file))["format"] == FORMAT and path.exists():
                    yield _decoded(stored), status.st_mtime_ns + _GRACE_NS
                    path.unlink()


def _remove(file: BinaryIO | None) -> None:
    if file:
        with file, suppress(OSError):
            Path(file.name).unlink()


def _encoded(baseline: Baseline) -> bytes:
    files = {
        str(path): [each.data.decode("latin-1"), each.mode, each.is_config, each.version]
        for path, each in baseline.accepted.items()
    }
    stored = {
        "format": FORMAT,
        "files": files,
        "blind_before": baseline.blind_before,
        "writable": baseline.writable,
        "protected": baseline.protected,
    }
    return json.dumps(stored, default=str).encode()


def _decoded(stored: dict[str, Any]) -> Baseline:
    accepted = {
        Path(path): Content(data.encode("latin-1"), *rest)
        for path, (data, *rest) in stored["files"].items()
    }
    writable, protected = (list(map(Path, stored[key])) for key in ("writable", "protected"))
    return Baseline(accepted, stored["blind_before"], writable, protected)

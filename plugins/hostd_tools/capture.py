"""Captures a command's output in bounded memory: both ends for the model, and more in a file."""

import codecs
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from runtime_bridge import MAX_SPILLED_BYTES, ToolContext, make_room_to_spill

from .files import MIB

MAX_STREAMED_CHARACTERS = 1_000_000
MAX_FILTERED_CHARACTERS = 1_000_000

_MAX_HELD_LINE = 300


class Masking(Protocol):
    """The part of a `ToolContext` that keeps secrets out of text."""

    def mask(self, text: str) -> str:
        """Return the text without secrets."""

    def settled(self, text: str) -> int:
        """Return how much of an unfinished text can be masked now."""


class Capture:
    """Keeps the first and last `limit` characters of an output, and streams it to the user."""

    def __init__(
        self,
        limit: int,
        spill_folder: Path | None,
        progress: Callable[[str], None],
        masking: Masking,
    ) -> None:
        self._limit = limit
        self._progress = progress
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._spill = _Spill(spill_folder, masking)
        self._mask = masking.mask
        self._head = self._tail = ""
        self._length = 0
        self.truncated = False

    @classmethod
    def of(cls, context: ToolContext, progress: Callable[[str], None]) -> "Capture":
        """A capture for a call. Output that hooks must see first stays in memory."""
        if context.results_filtered:
            return cls(MAX_FILTERED_CHARACTERS, None, progress, context)
        return cls(context.output_limit, context.temp_dir, progress, context)

    def feed(self, data: bytes, *, final: bool = False) -> None:
        """Add the next bytes of output."""
        text = self._decoder.decode(data, final)
        self._stream(text)
        self._length += len(text)
        self._head += text[: self._limit - len(self._head)]
        self._tail = (self._tail + text)[-self._limit :]
        self._spill.add(data)
        if self._length > self._limit:
            self._spill.flush()

    def finish(self, footer: str) -> str:
        """Return the output followed by `footer`, shortened to `limit` characters."""
        self.feed(b"", final=True)
        if footer and self._tail and not self._tail.endswith("\n"):
            footer = f"\n{footer}"
        if self._length + len(footer) <= self._limit:
            return self._head + footer

        self.truncated = True
        self._spill.flush(final=True)
        half = max(0, self._limit - len(footer) - len(self._marker(self._length))) // 2
        # Masked first, since a part of a secret may not be recognised.
        head, tail = self._mask(self._head)[:half], self._mask(self._tail)[-half:] if half else ""
        # Cut between lines, unless that would give up most of the room.
        if (end := head.rfind("\n", half // 2)) >= 0:
            head = head[: end + 1]
        tail = tail[tail.find("\n", 0, half // 2) + 1 :]
        return head + self._marker(self._length - len(head) - len(tail)) + tail + footer

    def close(self) -> None:
        """Close the overflow file, which stays on disk for the model to read."""
        self._spill.close()

    def _marker(self, omitted: int) -> str:
        return f"\n[... {omitted:,} characters omitted; {self._spill.describe()} ...]\n"

    def _stream(self, text: str) -> None:
        room = MAX_STREAMED_CHARACTERS - self._length
        if text and room >= len(text):
            self._progress(text)
        elif text and room >= 0:
            self._progress(f"{text[:room]}\n[... too much output to show live ...]\n")


class _Spill:
    """The overflow file with the masked output, up to a limit. The first `flush` creates it."""

    def __init__(self, folder: Path | None, masking: Masking) -> None:
        self._folder = folder
        self._masking = masking
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._unmasked = ""
        self._pending = bytearray()
        self._size = 0
        self._limit = MAX_SPILLED_BYTES
        self._path: str | None = None
        self._descriptor: int | None = None
        self._failure = None if folder else "it is too long for the hooks that check it"

    def add(self, data: bytes) -> None:
        if not self._failure:
            self._unmasked += self._decoder.decode(data[: max(0, self._limit - self._size)])
        self._size += len(data)

    def flush(self, *, final: bool = False) -> None:
        whole = final and self._size <= self._limit  # else it may end within a secret
        if not self._failure and (text := self._unmasked + self._decoder.decode(b"", whole)):
            # A line of a key is recognised only if it is whole.
            lines = text.rfind("\n") + 1
            lines = lines if len(text) - lines < _MAX_HELD_LINE and not final else len(text)
            end = len(text) if whole else self._masking.settled(text[:lines])
            self._unmasked = text[end:]
            self._pending += self._masking.mask(text[:end]).encode(errors="surrogateescape")
        try:
            while self._pending:
                if self._descriptor is None:
                    assert self._folder
                    self._limit = make_room_to_spill(self._folder)
                    del self._pending[self._limit :]
                    # Commands can write to this folder, so the file is never opened by name again.
                    self._descriptor, self._path = tempfile.mkstemp(".log", "output-", self._folder)
                del self._pending[: os.write(self._descriptor, self._pending)]
        except OSError as error:
            self._failure = error.strerror or str(error)
            self._pending.clear()

    def describe(self) -> str:
        if self._failure:
            return f"the output could not be saved: {self._failure}"
        if self._size > self._limit:
            return f"the first {self._limit / MIB:.3g} MiB are in {self._path}"
        return f"the whole output is in {self._path}"

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

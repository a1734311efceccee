"""Exchanges JSON lines with a child process over its stdio, and explains why that ended."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from .process import Process

_TAIL_BYTES = 2_000
_MAX_STDERR_LINE = 4_000
_EXIT_TIMEOUT = 5.0  # on a busy machine, the exit can be seen well after the end of the output
_LATE_OUTPUT_TIMEOUT = 0.1  # for a descendant that passes the output on, such as `tee`


class PeerEnded(Exception):
    """A peer can send no more messages. The text follows its name: "exited with code 1"."""


class _Owner(Protocol):
    def spawn(self, work: Callable[[], Awaitable[object]], /) -> object: ...


class StdioPeer:
    """A child process that reads and writes one JSON message per line.

    All three of the process's streams must be pipes. `bridge` owns the tasks that read stderr and
    watch for the exit. When the process exits, its descendants are ended too. A message may have
    `max_line` bytes. `on_stderr` gets the lines of stderr in batches, each cut to 4,000 bytes.
    """

    def __init__(
        self,
        bridge: _Owner,
        process: Process,
        *,
        max_line: int,
        on_stderr: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        if not (process.stdin and process.stdout and process.stderr):
            raise ValueError("a StdioPeer needs a process whose stdin, stdout and stderr are pipes")
        self.process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._lines = BufferedByteReceiveStream(process.stdout)
        self._max_line = max_line
        self._on_stderr = on_stderr
        self._tail = self._last_line = b""
        self._overflowed = False
        self._callback_error: Exception | None = None
        self._stderr_ended = asyncio.Event()
        bridge.spawn(self._read_stderr)
        bridge.spawn(self._close_after_exit)

    @property
    def tail(self) -> str:
        """The end of stderr, and of the lines on stdout that were not messages."""
        return self._tail.decode(errors="replace").strip()

    @property
    def cause(self) -> str:
        """Why the messages have ended, as the text of `PeerEnded`."""
        code = self.process.returncode
        if self._overflowed:
            return f"sent a message of more than {self._max_line / (1 << 20):g} MiB"
        if code is None:
            return "closed its output"
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"

    def explain(self, statement: str) -> str:
        """Return `statement` as a sentence, followed by `tail` if there is any."""
        return f"{statement}." + (f" It last printed:\n{self.tail}" if self.tail else "")

    async def send(self, message: Mapping[str, object] | bytes) -> None:
        """Send a JSON object, or one encoded as a line. If the peer has gone, `receive` says so."""
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        with suppress(anyio.BrokenResourceError):
            await self._stdin.send(line + b"\n")

    async def receive(self) -> dict[str, Any]:
        """Return the next JSON object, or raise `PeerEnded`. Other lines are added to `tail`."""
        while True:
            line = await self.receive_line()
            with suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(line, parse_constant=str), dict):
                    return message
            self.reject()

    async def receive_line(self) -> bytes:
        """Return the next line of stdout without parsing it, or raise `PeerEnded`."""
        if not self._overflowed:
            try:
                line = await self._lines.receive_until(b"\n", self._max_line + 1)
            except anyio.DelimiterNotFound:
                line = self._lines.buffer
            except anyio.IncompleteRead:
                line = await self._unterminated_line()
            self._overflowed = len(line) > self._max_line
        if self._overflowed:
            raise PeerEnded(self.cause)
        self._last_line = line[-_TAIL_BYTES:]
        return line

    def reject(self) -> None:
        """Add the line that was received last to `tail`, because it is not a valid message."""
        self._add_to_tail(self._last_line + b"\n")

    async def wait(self) -> None:
        """Wait until the process has exited and its stderr has been read."""
        await self.process.wait()
        await self._stderr_ended.wait()

    async def _unterminated_line(self) -> bytes:
        """Return what follows the last newline of stdout. If nothing does, raise the cause."""
        if self._callback_error:
            raise self._callback_error
        if rest := len(self._lines.buffer):
            return await self._lines.receive_exactly(rest)
        with anyio.move_on_after(_EXIT_TIMEOUT):
            await self.wait()
        raise self._callback_error or PeerEnded(self.cause)

    def _add_to_tail(self, output: bytes) -> None:
        self._tail = (self._tail + output)[-_TAIL_BYTES:]

    async def _read_stderr(self) -> None:
        pending = b""
        try:
            async for chunk in self._stderr:
                self._add_to_tail(chunk)
                if self._on_stderr:
                    lines = (pending + chunk).split(b"\n")
                    *complete, pending = (line[:_MAX_STDERR_LINE] for line in lines)
                    self._on_stderr(complete)
            if self._on_stderr and pending:
                self._on_stderr([pending])
        except Exception as error:  # a bug on this side, which must not look like the peer's exit
            self._callback_error = error
            self._stdout.finish()
        finally:
            self._stderr_ended.set()

    async def _close_after_exit(self) -> None:
        """A descendant that keeps the pipes open would otherwise hide the exit."""
        await self.process.wait()
        with anyio.move_on_after(_LATE_OUTPUT_TIMEOUT):
            await self.process.wait_ended()
        self._stdout.finish()
        self._stderr.finish()
        self.process.release()

"""One background command: its process, and the output that the model has not read yet."""

import asyncio
import codecs
from contextlib import suppress

import anyio
import psutil

from runtime_bridge import Process, RuntimeBridge, ToolContext, ToolOutput

from .capture import Capture
from .files import LINE_CUT_MARKER
from .shell import describe_limit

_QUIET = 0.15
"""A terminal's answer comes in pieces, and is taken as whole after this many silent seconds."""


class RunningCommand:
    """A command that outlives its call. `owner` owns the process, and closes when that ends."""

    def __init__(
        self,
        id: int,
        line: str,
        owner: RuntimeBridge,
        process: Process,
        context: ToolContext,
        *,
        tty: bool,
    ) -> None:
        self.id = id
        self.line = line
        self.session_id = context.session_id
        self.owner = owner
        self.process = process
        self.tty = tty
        self.sandbox_mode = context.limits.mode
        self.finished = False
        self.stopped_by_user = False
        self.partial_line = ""
        """The input sent to the command since the last newline."""
        self._last_byte = b"\n"
        """The last byte of output, or empty if the last read ended in the middle of a line."""
        self._unread = 0
        self._announced: dict[int, int] = {}
        self._changed = asyncio.Event()
        self._capture = self._new_capture(context)
        owner.spawn(self._collect)

    @property
    def ending(self) -> str:
        """How it ended, as the words that follow its name."""
        if self.stopped_by_user:
            return "was stopped by the user"
        if self.process.exceeded:
            return f"ended: {describe_limit(self.process.exceeded)}"
        return f"ended with exit code {self.process.returncode}"

    def ports(self) -> dict[int, int]:
        """Return the machine's port for each one that it listens on."""
        if self.sandbox_mode != "danger-full-access":
            return dict(self.process.ports)
        ports = {}
        with suppress(psutil.Error):
            first = psutil.Process(self.process.pid)
            for process in (first, *first.children(recursive=True)):
                for server in process.net_connections("tcp"):
                    if server.status == psutil.CONN_LISTEN and server.laddr:
                        ports[server.laddr.port] = server.laddr.port
        return ports

    async def wait_for_output(self, seconds: float, *, echoed: int = 0) -> None:
        """Wait for the exit, or for more output than the `echoed` characters of input."""
        with anyio.move_on_after(seconds):
            while not self.finished and self._unread <= echoed:
                await self._change()
            while self.tty and not self.finished:
                with anyio.move_on_after(_QUIET) as silence:
                    await self._change()
                if silence.cancelled_caught:
                    return

    async def wait_for_exit(self, seconds: float | None) -> None:
        """Wait until it has ended and all its output is collected."""
        with anyio.move_on_after(seconds):
            while not self.finished:
                await self._change()

    def take_output(self, context: ToolContext) -> ToolOutput:
        """Return the output since the last read, and the command's state."""
        capture, self._capture, self._unread = self._capture, self._new_capture(context), 0
        code = self.process.returncode if self.finished else None
        if self.finished:
            footer = f"[{self.ending}]"
        else:
            footer = f"{self._announce_ports()}[running, with id {self.id}]"
            if self._last_byte.strip():
                footer, self._last_byte = LINE_CUT_MARKER + footer, b""
        text = capture.finish(footer)
        capture.close()
        return ToolOutput(text, details={"exit_code": code})

    async def stop(self) -> None:
        """End the process tree, and wait for its last output."""
        await self.process.aclose()
        await self.wait_for_exit(None)

    def discard_output(self) -> None:
        """Close the file that holds unread output."""
        self._capture.close()

    def _announce_ports(self) -> str:
        known, self._announced = self._announced, self.ports()
        lines = ""
        for inner, outer in self._announced.items():
            if known.get(inner) != outer:
                moved = f", since port {inner} is taken outside the sandbox" * (inner != outer)
                lines += (
                    f"[The user can open its port {inner} at http://127.0.0.1:{outer}{moved}]\n"
                )
        return lines

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _collect(self) -> None:
        assert self.process.stdout is not None
        # The decoder only holds back an incomplete character. It changes no bytes.
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        try:
            async for chunk in self.process.stdout:
                self._feed(decoder.decode(chunk))
            self._feed(decoder.decode(b"", final=True))
            await self.process.wait_ended()  # a server may detach, and close its output
        finally:
            self.finished = True
            self._changed.set()
            self.owner.release()

    def _feed(self, text: str) -> None:
        if text:
            data = (text if self._last_byte else f"\n{LINE_CUT_MARKER}{text}").encode(
                errors="surrogateescape"
            )
            self._capture.feed(data)
            self._last_byte = data[-1:]
            self._unread += len(text)
            self._changed.set()

    @staticmethod
    def _new_capture(context: ToolContext) -> Capture:
        return Capture.of(context, lambda _: None)

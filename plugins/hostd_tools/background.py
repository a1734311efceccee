"""Commands that keep running between calls and turns, such as a server. The session owns them."""

import asyncio
import codecs
import itertools
from dataclasses import replace
from typing import Annotated

import anyio
from pydantic import Field

from runtime_bridge import (
    Effects,
    HostError,
    NotFound,
    Process,
    RuntimeBridge,
    ToolContext,
    ToolOutput,
)

from .capture import Capture
from .shell import NON_INTERACTIVE_ENV, argv_of, inspect_shell, parse_command, working_folder

MAX_PER_SESSION = 16
MAX_WAIT_MS = 600_000
WRITE_TIMEOUT = 10.0

_LINE_CUT_MARKER = "[... the line goes on ...]\n"
"""The gate recognizes this marker, and masks the parts of a secret on either side of it."""

Wait = Annotated[
    int, Field(ge=0, le=MAX_WAIT_MS, description="How long to wait for output or the exit.")
]


class BackgroundCommand:
    """One running command, and the output that the model has not read yet."""

    def __init__(self, owner: RuntimeBridge, process: Process, context: ToolContext) -> None:
        self.owner = owner
        self.process = process
        self.unconfined = context.limits.mode == "danger-full-access"
        self.finished = False
        self.partial_line = ""
        """The input sent to the command since the last newline."""
        self._last_byte = b"\n"
        """The last byte of output, or empty if the last read ended in the middle of a line."""
        self._changed = asyncio.Event()
        self._capture = self._new_capture(context)
        owner.defer(lambda: self._capture.close())
        owner.spawn(self._collect)

    async def take_output(self, context: ToolContext, wait_ms: int, running: str) -> ToolOutput:
        """Return the output since the last read. Once that reports the exit, forget the command."""
        with anyio.move_on_after(wait_ms / 1000):
            await self._changed.wait()
        self._changed.clear()
        capture, self._capture = self._capture, self._new_capture(context)
        code = self.process.returncode if self.finished else None
        if code is None and self._last_byte.strip():
            running, self._last_byte = _LINE_CUT_MARKER + running, b""
        text = capture.finish(running if code is None else f"[ended with exit code {code}]")
        capture.close()
        if self.finished:
            await self.owner.aclose()
        return ToolOutput(text, details={"exit_code": code})

    async def stop(self) -> None:
        """End the process tree, and wait for its last output."""
        await self.process.aclose()
        while not self.finished:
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
            await self.process.wait()
        finally:
            self.finished = True
            self._changed.set()

    def _feed(self, text: str) -> None:
        if text:
            data = (text if self._last_byte else f"\n{_LINE_CUT_MARKER}{text}").encode(
                errors="surrogateescape"
            )
            self._capture.feed(data)
            self._last_byte = data[-1:]
            self._changed.set()

    @staticmethod
    def _new_capture(context: ToolContext) -> Capture:
        return Capture.of(context, lambda _: None)


class BackgroundTools:
    """The four `background_*` tools, and the commands of all sessions."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._commands: dict[tuple[str, int], BackgroundCommand] = {}
        self._ids = itertools.count(1)
        bridge.defer(self._stop_all)
        bridge.add_tool("background_start", self.start, inspect=self.inspect_start)
        bridge.add_tool("background_read", self.read)
        bridge.add_tool("background_write", self.write, inspect=self.inspect_write)
        bridge.add_tool("background_stop", self.stop)

    async def start(
        self,
        context: ToolContext,
        command: str | list[str],
        cwd: str | None = None,
        wait_ms: Wait = 1_000,
        escalate: bool = False,
        justification: str | None = None,
    ) -> ToolOutput:
        """Start a command that keeps running, such as a server. The arguments are as for shell."""
        if len(self._ids_of(context)) >= MAX_PER_SESSION:
            raise HostError(f"{MAX_PER_SESSION} background commands exist already. Stop one.")
        id = next(self._ids)
        key = context.session_id, id
        owner = context.session_bridge.child(f"background:{id}")
        owner.defer(lambda: self._commands.pop(key, None))
        try:
            process = await context.open_process(
                argv_of(parse_command(command)),
                cwd=working_folder(context, cwd),
                env=NON_INTERACTIVE_ENV,
                stdin="pipe",
                owner=owner,
            )
        except BaseException:
            owner.release()
            raise
        self._commands[key] = BackgroundCommand(owner, process, context)
        return await self.read(context, id, wait_ms)

    async def read(self, context: ToolContext, id: int, wait_ms: Wait = 1_000) -> ToolOutput:
        """Get a background command's new output."""
        running = f"[running, with id {id}]"
        return await self._find(context, id).take_output(context, wait_ms, running)

    async def write(
        self, context: ToolContext, id: int, text: str, wait_ms: Wait = 1_000
    ) -> ToolOutput:
        """Send text, with any newline that it needs, to a background command's input."""
        command = self._find(context, id)
        command.partial_line = (command.partial_line + text).rpartition("\n")[2]
        stdin = command.process.stdin
        assert stdin is not None
        try:
            with anyio.fail_after(WRITE_TIMEOUT):
                await stdin.send(text.encode(errors="replace"))
        except (TimeoutError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            raise HostError(f"Command {id} does not read its input. Read its output.") from None
        return await self.read(context, id, wait_ms)

    async def stop(self, context: ToolContext, id: int) -> ToolOutput:
        """Stop a background command and all that it started, and get its last output."""
        await self._find(context, id).stop()
        return await self.read(context, id, 0)

    async def inspect_start(
        self,
        context: ToolContext,
        command: str | list[str],
        cwd: str | None = None,
        wait_ms: int = 0,
        escalate: bool = False,
        justification: str | None = None,
    ) -> Effects:
        """Describe the command to the gate, as for `shell`."""
        effects = await inspect_shell(context, command, cwd, None, escalate, justification)
        return replace(effects, foreground=False)

    def inspect_write(self, context: ToolContext, id: int, text: str, wait_ms: int = 0) -> Effects:
        """Describe the input to the gate as a command, since a shell may be reading it."""
        command = self._find(context, id)
        outside = command.unconfined and context.limits.mode != "danger-full-access"
        note = f"This is input for background command {id}."
        return Effects(
            "command",
            command=command.partial_line + text,
            cwd=context.cwd,
            escalate=outside,
            note=note,
        )

    def _find(self, context: ToolContext, id: int) -> BackgroundCommand:
        if command := self._commands.get((context.session_id, id)):
            return command
        known = ", ".join(map(str, self._ids_of(context))) or "none"
        raise NotFound(f"There is no background command {id}. This session has: {known}.")

    def _ids_of(self, context: ToolContext) -> list[int]:
        return [id for session_id, id in self._commands if session_id == context.session_id]

    async def _stop_all(self) -> None:
        owners = [command.owner for command in self._commands.values()]
        for owner in owners:
            owner.release()
        for owner in owners:
            await owner.aclose()

"""`!command`: runs in the chat's own process tree, as the user and outside any sandbox."""

import codecs
import os
import signal
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import anyio
from anyio.abc import Process

from hostd.client import ClientError

from .view import View

_KEPT = 500_000
"""Characters, at each end of the output."""
_GRACE = 2.0
_LAST_OUTPUT_WITHIN = 0.2


class UserCommand:
    """One command line that the user typed, with its output."""

    def __init__(self, line: str, folder: Path, view: View) -> None:
        self.exit_code: int | None = None
        """None if the user stopped it."""
        self.ended = False
        self.reported = anyio.Event()
        self._line = line
        self._folder = folder
        self._view = view
        self._key = str(id(self))
        self._running = anyio.CancelScope()
        self._head = self._tail = ""
        self._cut = False

    @property
    def output(self) -> str:
        return self._head + ("\n[... output left out ...]\n" if self._cut else "") + self._tail

    def stop(self) -> None:
        self._running.cancel()

    async def run(self) -> None:
        """Run it and draw it. It gets no input and no terminal, since the chat holds those."""
        argv = [os.environ.get("SHELL") or "/bin/sh", "-c", self._line]
        try:
            process = await anyio.open_process(
                argv, stdin=DEVNULL, stderr=STDOUT, cwd=self._folder, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise ClientError(f"Cannot run it: {error}") from None
        transcript = self._view.transcript
        transcript.command_started(self._key, self._line)
        async with process:
            try:
                with self._running, self._view.working("Running your command… Esc stops it"):
                    await self._follow(process)
            finally:
                await _end_group(process)
        self.ended = True
        ending = "[stopped]" if self.exit_code is None else f"[exit code {self.exit_code}]"
        shown = f"{self.output.rstrip()}\n{ending}" if self.exit_code != 0 else self.output
        transcript.command_ended(self._key, shown, failed=self.exit_code != 0)

    async def _follow(self, process: Process) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, process)
            self.exit_code = await process.wait()
            # What it left in the background may hold the pipe open.
            tasks.cancel_scope.deadline = anyio.current_time() + _LAST_OUTPUT_WITHIN

    async def _read(self, process: Process) -> None:
        assert process.stdout
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in process.stdout:
            text = decoder.decode(chunk)
            room = _KEPT - len(self._head)
            self._head += text[:room]
            tail = self._tail + text[room:]
            self._cut, self._tail = self._cut or len(tail) > _KEPT, tail[-_KEPT:]
            self._view.transcript.command_printed(self._key, text)


async def _end_group(process: Process) -> None:
    """End a command that is still running, with all that it started."""
    if process.returncode is not None:
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGINT)
        with anyio.move_on_after(_GRACE, shield=True):
            await process.wait()
        os.killpg(process.pid, signal.SIGKILL)

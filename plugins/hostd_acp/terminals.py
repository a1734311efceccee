"""The `terminal/*` requests: commands that hostd runs for a harness. They end with the turn."""

import codecs
import os
import re
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
from acp import schema

from runtime_bridge import Effects, HostError, Process, ToolDelta

from .actions import GatedActions
from .peer import Json

MAX_OUTPUT = 1 << 20
MAX_TERMINALS = 64

_CUT_MARKER = "\n[... earlier output is left out ...]\n"
"""Masking recognizes this marker, and hides the rest of a secret after it."""


class HarnessTerminal:
    """One command started by `terminal/create`, with the end of its output."""

    def __init__(self, process: Process, limit: int) -> None:
        self.process = process
        self.ended = anyio.Event()
        self._limit = limit
        self._kept = bytearray()
        self._truncated = False

    def append(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - self._limit) > 0:
            while excess < len(self._kept) and self._kept[excess] & 0xC0 == 0x80:
                excess += 1  # to the start of a character
            del self._kept[:excess]
            self._truncated = True

    @property
    def exit_status(self) -> Json:
        code = self.process.returncode
        if code is None or code >= 0:
            return {"exitCode": code}
        with suppress(ValueError):
            return {"signal": signal.Signals(-code).name}
        return {"signal": str(-code)}

    def output(self, mask: Callable[[str], str]) -> Json:
        ending = {"exitStatus": self.exit_status} if self.ended.is_set() else {}
        marker = _CUT_MARKER if self._truncated else ""
        text = mask(marker + self._kept.decode(errors="replace")).removeprefix(marker)
        return {"output": text, "truncated": self._truncated, **ending}


class TerminalRequests:
    """The handlers of a harness's `terminal/*` requests."""

    def __init__(self, actions: GatedActions) -> None:
        self._actions = actions
        self._terminals: dict[str, HarnessTerminal] = {}

    async def create(self, params: Json) -> Json:
        request = schema.CreateTerminalRequest.model_validate(params)
        if len(self._terminals) >= MAX_TERMINALS:
            raise HostError(f"{MAX_TERMINALS} terminals are open. Release one first.")
        turn, argv = self._actions.turn, _argv(request)
        cwd = Path(os.path.realpath(turn.cwd / (request.cwd or ".")))
        # A plain command line is shown and judged as it was written.
        command = request.command if argv[1:] == ("-c", request.command) else argv
        effects = Effects("command", command=command, cwd=cwd)
        allowed = await self._actions.authorize("shell", {"command": command}, effects)
        with self._actions.reporting_failure(allowed):
            process = await self._actions.open_process(
                allowed, argv, cwd=cwd, env=turn.env, publish=True
            )
        limit = MAX_OUTPUT if request.output_byte_limit is None else request.output_byte_limit
        terminal = self._terminals[allowed.call_id] = HarnessTerminal(
            process, min(limit, MAX_OUTPUT)
        )
        turn.bridge.spawn(self._follow, allowed.call_id, terminal)
        return {"terminalId": allowed.call_id}

    async def output(self, params: Json) -> Json:
        return self._find(params).output(self._actions.mask)

    async def wait_for_exit(self, params: Json) -> Json:
        terminal = self._find(params)
        await terminal.ended.wait()
        return terminal.exit_status

    async def kill(self, params: Json) -> Json:
        terminal = self._find(params)
        terminal.process.release()
        await terminal.ended.wait()
        return {}

    async def release(self, params: Json) -> Json:
        await self.kill(params)
        self._terminals.pop(params["terminalId"], None)
        return {}

    def _find(self, params: Json) -> HarnessTerminal:
        if terminal := self._terminals.get(str(params.get("terminalId"))):
            return terminal
        raise HostError("There is no such terminal: it was released, or its turn has ended.")

    async def _follow(self, call_id: str, terminal: HarnessTerminal) -> None:
        process = terminal.process
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, call_id, terminal)
            code = await process.wait()
            await process.aclose()
        terminal.ended.set()
        output = terminal.output(self._actions.mask)["output"]
        self._actions.report.finish(
            call_id, "failed" if code else "completed", output, exit_code=code
        )

    async def _read(self, call_id: str, terminal: HarnessTerminal) -> None:
        assert terminal.process.stdout
        decoder, streamed = codecs.getincrementaldecoder("utf-8")("replace"), 0
        async for chunk in terminal.process.stdout:
            terminal.append(chunk)
            if (streamed := streamed + len(chunk)) <= MAX_OUTPUT:
                self._actions.turn.emit(ToolDelta(call_id, decoder.decode(chunk)))


def _argv(request: schema.CreateTerminalRequest) -> tuple[str, ...]:
    """Variables become part of the command, so that rules and approvers see them."""
    argv = (request.command, *(request.args or ()))
    if not request.args and re.search(r"[\s|&;<>$`]", request.command):
        argv = (shutil.which("bash", path=os.defpath) or "/bin/sh", "-c", request.command)
    variables = [f"{variable.name}={variable.value}" for variable in request.env or ()]
    if not all(re.match(r"[A-Za-z_]\w*=", variable) for variable in variables):
        raise HostError("A variable's name may contain only letters, digits and underscores.")
    return ("env", *variables, *argv) if variables else argv

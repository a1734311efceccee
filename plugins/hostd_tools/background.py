"""Commands that keep running between calls and turns, such as a server. The session owns them."""

import re
import shlex
from dataclasses import replace
from typing import Annotated, Literal, get_args

import anyio
from pydantic import Field

from runtime_bridge import (
    Effects,
    Handle,
    HostError,
    InvalidArguments,
    NotFound,
    Policy,
    RuntimeBridge,
    SandboxMode,
    ToolContext,
    ToolOutput,
    TurnInfo,
    hookimpl,
    protocol,
)

from .background_command import RunningCommand
from .background_ids import BackgroundIds
from .shell import NON_INTERACTIVE_ENV, argv_of, inspect_shell, parse_command, working_folder

MAX_PER_SESSION = 16
"""How many commands may run in a session. As many ended ones keep their unread output."""
MAX_WAIT_MS = 600_000
WRITE_TIMEOUT = 10.0

_CTRL_C, _CTRL_D = "\x03", "\x04"
_WAIT = Field(ge=0, le=MAX_WAIT_MS, description="How long to wait for output or the exit.")

Wait = Annotated[int, _WAIT]


class BackgroundTools:
    """The four `background_*` tools, the `background.*` methods, and all sessions' commands."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        self._commands: dict[int, RunningCommand] = {}
        self._disposers: dict[int, Handle] = {}
        self._starting: set[int] = set()
        self._ids = BackgroundIds(bridge.data_dir)
        bridge.defer(self._stop_all)
        bridge.add_tool("background_start", self.start, inspect=self.inspect_start)
        bridge.add_tool("background_read", self.read, while_planning=True)
        bridge.add_tool("background_write", self.write, inspect=self.inspect_write)
        bridge.add_tool("background_stop", self.stop)
        bridge.add_method("background.list", self.list_running)
        bridge.add_method("background.stop", self.stop_for_user)
        bridge.add_hooks(self)
        bridge.listen("session.deleted", lambda event: self._ids.forget(event["session_id"]))

    async def start(
        self,
        context: ToolContext,
        command: str | list[str],
        cwd: str | None = None,
        wait_ms: Wait = 1_000,
        tty: Annotated[bool, Field(description="Give it a terminal, as a REPL needs.")] = False,
        escalate: bool = False,
        justification: str | None = None,
    ) -> ToolOutput:
        """Start a command that keeps running, such as a server. The arguments are as for shell."""
        own = self._of(context.session_id)
        if sum(not each.finished for each in own) >= MAX_PER_SESSION:
            raise HostError(f"{MAX_PER_SESSION} background commands are running. Stop one.")
        for old in [each for each in own if each.finished][:-MAX_PER_SESSION]:
            await self._disposers[old.id].aclose()
        parsed, id = parse_command(command), self._ids.take(context.session_id)
        owner = context.session_bridge.child(f"background:{id}")
        self._starting.add(id)
        try:
            reason = {"reason": f"background command {id}"}
            await owner.subscribe("host.keep_alive", reason, lambda _: None)
            process = await context.open_process(
                argv_of(parsed),
                cwd=working_folder(context, cwd),
                env=NON_INTERACTIVE_ENV,
                stdin="terminal" if tty else "pipe",
                owner=owner,
            )
            self._disposers[id] = context.session_bridge.defer(lambda: self._forget(id))
        except BaseException:
            owner.release()
            self._ids.mark_told(context.session_id, id)
            raise
        finally:
            self._starting.remove(id)
        line = parsed if isinstance(parsed, str) else shlex.join(parsed)
        self._commands[id] = RunningCommand(id, line, owner, process, context, tty=tty)
        return await self.read(context, id, wait_ms)

    async def read(
        self,
        context: ToolContext,
        id: int,
        wait_ms: Annotated[int | None, _WAIT] = None,
        until: Annotated[
            Literal["output", "exit"], Field(description="With exit, output does not end the wait.")
        ] = "output",
    ) -> ToolOutput:
        """Get a background command's new output."""
        command = self._find(context.session_id, id)
        if until == "exit":
            await command.wait_for_exit((MAX_WAIT_MS if wait_ms is None else wait_ms) / 1000)
        else:
            await command.wait_for_output((1_000 if wait_ms is None else wait_ms) / 1000)
        return await self._report(context, command)

    async def write(
        self, context: ToolContext, id: int, text: str, wait_ms: Wait = 1_000
    ) -> ToolOutput:
        """Send text, with any newline that it needs, to a background command's input.

        In a terminal, \\u0003 is Ctrl-C. \\u0004 is Ctrl-D, which ends the input.
        """
        command = self._find(context.session_id, id)
        if text == _CTRL_C and not command.tty:
            raise InvalidArguments(
                f"Command {id} has no terminal. Use background_stop, or start it with tty."
            )
        command.partial_line = _typed(command, text).rpartition("\n")[2]
        stdin = command.process.stdin
        assert stdin is not None
        try:
            with anyio.fail_after(WRITE_TIMEOUT):
                if text == _CTRL_D and not command.tty:
                    await stdin.aclose()
                else:
                    await stdin.send(text.encode(errors="replace"))
        except (TimeoutError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            raise HostError(f"Command {id} does not read its input. Read its output.") from None
        echoed = len(text.replace(_CTRL_C, "^C")) if command.tty else 0
        await command.wait_for_output(wait_ms / 1000, echoed=echoed)
        return await self._report(context, command)

    async def stop(self, context: ToolContext, id: int) -> ToolOutput:
        """Stop a background command and all that it started, and get its last output."""
        command = self._find(context.session_id, id)
        await command.stop()
        return await self._report(context, command)

    async def list_running(self, session_id: str | None = None) -> protocol.BackgroundCommands:
        """The background commands that are running: in one session, or in all."""
        policy: Policy = await self._bridge.require("policy")
        return {
            "commands": [
                {
                    "session_id": each.session_id,
                    "id": each.id,
                    "command": policy.mask(each.line, each.session_id),
                    "ports": sorted(each.ports().values()),
                }
                for each in self._of(session_id)
                if not each.finished
            ]
        }

    async def stop_for_user(self, id: int, session_id: str | None = None) -> protocol.Empty:
        """Stop a background command and all that it started. Its model is told."""
        running = {each.id: each for each in self._of(session_id) if not each.finished}
        if not (command := running.get(id)):
            raise NotFound(f"No background command {id} is running. `hostd ps` lists them.")
        command.stopped_by_user = True
        await command.stop()
        return {}

    @hookimpl
    async def hostd_before_turn(self, turn: TurnInfo) -> str | None:
        """Tell the model which commands have ended since it last heard."""
        return "\n".join(self._endings(turn.session_id)) or None

    def with_endings(self, context: ToolContext, output: ToolOutput) -> ToolOutput:
        """Add to a tool's output which commands have ended since the model last heard."""
        return replace(output, text="\n".join([output.text, *self._endings(context.session_id)]))

    async def inspect_start(
        self,
        context: ToolContext,
        command: str | list[str],
        cwd: str | None = None,
        wait_ms: int = 0,
        tty: bool = False,
        escalate: bool = False,
        justification: str | None = None,
    ) -> Effects:
        """Describe the command to the gate, as for `shell`."""
        effects = await inspect_shell(context, command, cwd, None, escalate, justification)
        return replace(effects, foreground=False)

    def inspect_write(self, context: ToolContext, id: int, text: str, wait_ms: int = 0) -> Effects:
        """Describe the input to the gate as a command, since a shell may be reading it."""
        command = self._find(context.session_id, id)
        modes = get_args(SandboxMode)  # the strictest first
        outside = modes.index(command.sandbox_mode) > modes.index(context.limits.mode)
        note = f"This is input for background command {id}."
        return Effects(
            "command",
            command=_typed(command, text),
            cwd=context.cwd,
            escalate=outside,
            note=note,
        )

    async def _report(self, context: ToolContext, command: RunningCommand) -> ToolOutput:
        """Take a command's output. Once that tells of its end, forget the command."""
        output = command.take_output(context)
        if command.finished:
            self._ids.mark_told(command.session_id, command.id)
            await command.owner.aclose()
            if disposer := self._disposers.get(command.id):
                await disposer.aclose()
        return self.with_endings(context, output)

    def _endings(self, session_id: str) -> list[str]:
        lines = []
        for id in self._ids.untold(session_id):
            command = self._commands.get(id)
            if id in self._starting or (command and not command.finished):
                continue
            self._ids.mark_told(session_id, id)
            ending = "ended when its session was closed or hostd stopped"
            if command:
                ending = f"{command.ending}; background_read gives its last output"
            lines.append(f"[Background command {id} {ending}.]")
        return lines

    def _find(self, session_id: str, id: int) -> RunningCommand:
        own = {each.id: each for each in self._of(session_id)}
        if id not in own:
            known = ", ".join(map(str, own)) or "none"
            raise NotFound(
                f"There is no background command {id}, or it has ended. This session has: {known}."
            )
        return own[id]

    def _of(self, session_id: str | None) -> list[RunningCommand]:
        return [each for each in self._commands.values() if session_id in (None, each.session_id)]

    def _forget(self, id: int) -> None:
        del self._disposers[id]
        command = self._commands.pop(id)
        command.owner.release()
        command.discard_output()

    async def _stop_all(self) -> None:
        owners = [command.owner for command in self._commands.values()]
        for disposer in list(self._disposers.values()):
            await disposer.aclose()
        for owner in owners:
            await owner.aclose()


def _typed(command: RunningCommand, text: str) -> str:
    """Return the command's unfinished line with `text` added, as a shell would read it."""
    typed = command.partial_line + text
    return re.sub(f"[\r{_CTRL_C}{_CTRL_D}]", "\n", typed) if command.tty else typed

"""Serves what a harness asks for during one turn. Each request passes the gate."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from acp import RequestError, schema

from runtime_bridge import Effects, HostError, ToolCall, ToolResult, Turn

from .actions import GatedActions
from .calls import ReportedCall
from .files import FileRequests
from .launch import HarnessLaunch
from .peer import Json
from .report import Reporter, new_call_id
from .terminals import TerminalRequests

T = TypeVar("T")

_CANCELLED = {"outcome": {"outcome": "cancelled"}}


class TurnOver(HostError):
    """A request arrived, or was still running, after its turn ended."""


class RequestHandler:
    """Handles one turn's requests from a harness: permissions, files, terminals and tools."""

    def __init__(self, turn: Turn, launch: HarnessLaunch) -> None:
        self.report = Reporter(turn, launch)
        session = launch.guard.session if launch.guard else None
        self.actions = GatedActions(turn, self.report, launch.sandbox, session, launch.mask)
        self._turn = turn
        self._launch = launch
        self._closed = False
        self._serving: dict[anyio.CancelScope, anyio.Event] = {}
        self._handlers: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "session/request_permission": self._permission
        }
        if not launch.entry.remote:
            files, terminals = FileRequests(self.actions), TerminalRequests(self.actions)
            self._handlers |= {
                "fs/read_text_file": files.read,
                "fs/write_text_file": files.write,
                "terminal/create": terminals.create,
                "terminal/output": terminals.output,
                "terminal/wait_for_exit": terminals.wait_for_exit,
                "terminal/kill": terminals.kill,
                "terminal/release": terminals.release,
            }

    @property
    def busy(self) -> bool:
        return bool(self._serving) or self.report.busy

    async def answer(self, method: str, params: Json) -> Json:
        if method not in self._handlers:
            raise RequestError.method_not_found(method)
        try:
            return await self._serve(self._handlers[method], params)
        except TurnOver:
            if method == "session/request_permission":
                return _CANCELLED
            raise RequestError.request_cancelled() from None

    async def call_tool(self, name: str, arguments: object) -> ToolResult:
        self.report.end_message()
        call = ToolCall(new_call_id(), name, json.dumps(arguments))
        return await self._serve(self._turn.call_tool, call)

    async def close(self) -> None:
        """Cancel what is being served, and wait until it has stopped."""
        self._closed = True
        serving = list(self._serving.items())
        for scope, _ in serving:
            scope.cancel()
        for _, stopped in serving:
            await stopped.wait()

    async def _serve(self, work: Callable[[Any], Awaitable[T]], argument: object) -> T:
        """Run a request so that `close` can cancel it: the harness's scope outlives the turn."""
        if not self._closed:
            with anyio.CancelScope() as scope:
                self._serving[scope] = anyio.Event()
                try:
                    return await work(argument)
                finally:
                    self._serving.pop(scope).set()
        raise TurnOver("The turn has ended.")

    async def _permission(self, params: Json) -> Json:
        request = schema.RequestPermissionRequest.model_validate(params)
        tracked = self.report.track(request.tool_call, begins=True)
        if all(option.kind != "allow_once" for option in request.options):
            # After an `always`, it would stop asking the gate. So no approval could be passed on.
            self.report.show(tracked)
            tracked.denial = (
                f"The harness {self._launch.name} offered no way to allow only this call, and "
                "a wider permission would let later calls skip your rules. Update the harness, "
                "or use another runtime."
            )
        # hostd's own tools ask when they are called.
        elif tracked.call_id or not self.report.is_echo(tracked.call):
            call, call_id = tracked.call, self.report.show(tracked)
            effects = self._effects(call)
            verdict = await self._turn.authorize(call_id, call.tool, call.arguments, effects)
            tracked.denial = None if verdict.allowed else verdict.reason
        kinds = ("allow_once",) if tracked.denial is None else ("reject_once", "reject_always")
        for kind in kinds:
            for option in request.options:
                if option.kind == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option.option_id}}
        return _CANCELLED

    def _effects(self, call: ReportedCall) -> Effects:
        effects = call.effects(self._turn.cwd)
        if self._launch.entry.remote:
            # The remote Host is asking for a person's approval, and no local sandbox applies.
            note = f"It runs remotely, through the harness {self._launch.name}."
            return Effects(
                "external", command=effects.command, diff=effects.diff, escalate=True, note=note
            )
        return effects if self.actions.sandbox else replace(effects, escalate=True)

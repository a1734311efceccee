"""The RPC methods of turns, and of tool calls outside one."""

import json
import secrets
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, cast

from pydantic import Field

from runtime_bridge import (
    Caller,
    HostError,
    Image,
    Message,
    NotFound,
    ScopeClosed,
    Text,
    ToolCall,
    protocol,
)
from runtime_bridge.kernel import RUNTIMES, Registry

from ...config.schema import Environment
from ...gate.call import Call
from ...gate.call_environment import OUTPUT_LIMIT
from ...gate.gate import Gate
from ...sessions import events
from ...sessions.codec import encode_item
from ...sessions.state import ApprovalMode
from ...sessions.store import SessionStore
from ...text import clipped
from ...turns.runner import TurnRequest, TurnRunner
from ...turns.table import TurnTable
from ...turns.turn import RunningTurn
from ..connection import Connection
from .params import Input, Name, Schema, TurnId, user_message

RECONNECT_GRACE = 5.0
USER_COMMAND = "user/command"


@dataclass(eq=False)
class TurnMethods:
    """Handles `turn.*`, `tool.*`, `runtime.list` and `session.report_command`."""

    _registry: Registry
    _sessions: SessionStore
    _runner: TurnRunner
    _turns: TurnTable
    _gate: Gate

    async def run(
        self,
        caller: Caller,
        session_id: str,
        input: Input,
        runtime: Name | None = None,
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
        turn_id: TurnId | None = None,
        output_schema: Schema | None = None,
    ) -> protocol.TurnResult:
        """Run a turn, and answer at its end. It is aborted if the caller goes away.

        With a `turn_id`, a repeat runs nothing, and the caller has 5 s to come back.
        """
        message, grace = user_message(input), RECONNECT_GRACE if turn_id else 0
        comes_back = isinstance(caller, Connection)  # after a restart, which a plugin's call cannot
        request = TurnRequest(
            message, runtime, env, approvals, turn_id, output_schema, grace, comes_back
        )
        turn = await self._runner.start(session_id, request)
        return await turn.attend() if isinstance(turn, RunningTurn) else turn

    async def start(
        self,
        session_id: str,
        input: Input,
        runtime: Name | None = None,
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
        turn_id: TurnId | None = None,
        output_schema: Schema | None = None,
    ) -> protocol.TurnRef:
        """Start a turn that outlives its caller, and answer at once.

        With a `turn_id`, a repeat runs nothing.
        """
        request = TurnRequest(user_message(input), runtime, env, approvals, turn_id, output_schema)
        turn = await self._runner.start(session_id, request)
        return {"turn_id": turn.id if isinstance(turn, RunningTurn) else turn["turn_id"]}

    async def wait(self, session_id: str, turn_id: Name) -> protocol.TurnResult:
        """Answer as turn.run does, at a turn's end, or at once if it has ended."""
        turn = self._runner.find(await self._sessions.get(session_id), turn_id)
        if turn is None:
            raise NotFound(f"The session has no turn {turn_id}. It is safe to start it.")
        return await turn.attend() if isinstance(turn, RunningTurn) else turn

    async def steer(
        self, session_id: str, input: Input, message_id: TurnId | None = None
    ) -> protocol.TurnRef:
        """Say something to the running turn. The model reads it at its next step.

        With a `message_id`, a repeat says nothing, even after the turn has ended.
        """
        session = await self._sessions.get(session_id)
        if message_id and (earlier := session.state.steered.get(message_id)):
            return {"turn_id": earlier}
        turn = self._turns.of(session)
        if turn is None:
            raise HostError("No turn is running. Start one instead.", kind="no_turn")
        await self._runner.steer(turn, replace(user_message(input), message_id=message_id))
        return {"turn_id": turn.id}

    async def cancel(self, session_id: str, turn_id: str | None = None) -> protocol.Cancelled:
        """Abort the running turn, if any; with `turn_id`, only if it is that one."""
        turn = self._turns.of(await self._sessions.get(session_id))
        if turn is None or turn_id not in (None, turn.id):
            return {"cancelled": False}
        turn.cancel()
        return {"cancelled": True}

    async def cancel_all(self) -> protocol.CancelledTurns:
        """Abort every running turn, and answer when they have all ended."""
        return {"cancelled": await self._turns.cancel_all()}

    async def report_command(
        self,
        session_id: str,
        command: Annotated[str, Field(min_length=1, max_length=128 << 10)],
        output: Annotated[str, Field(max_length=4 << 20)],
        exit_code: int | None = None,
        env: Environment | None = None,
    ) -> protocol.Empty:
        """Show the model a command that the user ran, and its output. It starts no turn.

        A null `exit_code` means that the user stopped it. The secrets in `env` are masked.
        """
        session = await self._sessions.get(session_id)
        self._sessions.set_environment(session, env)
        mask = self._runner.call_environment(session, session.scope).mask
        ending = "stopped by the user" if exit_code is None else f"exit code {exit_code}"
        shown = clipped(mask(f"$ {command}\n{output}".rstrip()), OUTPUT_LIMIT)
        turn = self._turns.of(session)
        when = ", during your last step" if turn else ""
        text = f"[The user ran this command in their own shell{when}.]\n{shown}\n[{ending}]"
        message = Message("user", (Text(text),), source=USER_COMMAND)
        if turn and not turn.ending:
            turn.steer(message)
            return {}
        if turn:
            await turn.result()
        session.record(events.message(None, encode_item(message)))
        return {}

    def list_runtimes(self) -> protocol.Runtimes:
        """The runtimes that a session can use."""
        entries = sorted(self._registry.all(RUNTIMES), key=lambda entry: entry.name)
        return {"runtimes": [{"name": e.name, "owner": e.scope.activation.owner} for e in entries]}

    async def list_tools(self, session_id: str) -> protocol.Tools:
        """The tools that a session may call."""
        session = await self._sessions.get(session_id)
        tools = self._gate.tools(self._runner.call_environment(session, session.scope))
        specs = [asdict(tool.spec) | {"alias": tool.spec.alias} for tool in tools]
        return {"tools": cast("list[protocol.Tool]", specs)}

    async def call_tool(
        self, session_id: str, name: Name, arguments: dict[str, Any] | None = None
    ) -> protocol.ToolResult:
        """Call a tool through the gate. The call is logged, but the model does not see it."""
        session = await self._sessions.get(session_id)
        request = ToolCall(f"call-{secrets.token_hex(5)}", name, json.dumps(arguments or {}))
        call = Call(self._runner.call_environment(session, session.scope), request)
        try:
            result = await session.scope.call(self._gate.call, call)
        except ScopeClosed:
            return {"call_id": call.id, "status": call.status_if_cut, "output": call.interruption}
        reply = protocol.ToolResult(call_id=call.id, status=result.status, output=result.text)
        if images := [asdict(part) for part in result.parts if isinstance(part, Image)]:
            reply["images"] = images
        return reply

"""The RPC methods of turns, and of tool calls outside one."""

import asyncio
import json
import secrets
from dataclasses import asdict, dataclass
from typing import Any, cast

import anyio

from runtime_bridge import HostError, Image, ScopeClosed, ToolCall, protocol
from runtime_bridge.kernel import RUNTIMES, Registry

from ...config.schema import Environment
from ...gate.call import Call
from ...gate.gate import Gate
from ...sessions.state import ApprovalMode
from ...sessions.store import SessionStore
from ...turns.runner import TurnRunner
from ...turns.table import TurnTable
from .params import Input, Name, user_message


@dataclass(eq=False)
class TurnMethods:
    """Handles `turn.*`, `tool.*` and `runtime.list`."""

    _registry: Registry
    _sessions: SessionStore
    _runner: TurnRunner
    _turns: TurnTable
    _gate: Gate

    async def run(
        self,
        session_id: str,
        input: Input,
        runtime: Name | None = None,
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
    ) -> protocol.TurnResult:
        """Run a turn, and answer at its end. It is aborted if the caller goes away."""
        turn = await self._runner.start(session_id, user_message(input), runtime, env, approvals)
        try:
            return await turn.result()
        except asyncio.CancelledError:
            turn.cancel()
            # Its end may wait out a grace period, which is longer than this call has to end.
            with anyio.move_on_after(turn.env.scope.supervisor.deadline / 2, shield=True):
                await turn.result()
            raise

    async def start(
        self,
        session_id: str,
        input: Input,
        runtime: Name | None = None,
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
    ) -> protocol.TurnRef:
        """Start a turn that outlives its caller, and answer at once."""
        turn = await self._runner.start(session_id, user_message(input), runtime, env, approvals)
        return {"turn_id": turn.id}

    async def steer(self, session_id: str, input: Input) -> protocol.TurnRef:
        """Say something to the running turn. The model reads it at its next step."""
        turn = self._turns.of(await self._sessions.get(session_id))
        if turn is None:
            raise HostError("No turn is running. Start one instead.", kind="no_turn")
        turn.steer(user_message(input))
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
            return {"call_id": call.id, "status": "interrupted", "output": call.interruption}
        reply = protocol.ToolResult(call_id=call.id, status=result.status, output=result.text)
        if images := [asdict(part) for part in result.parts if isinstance(part, Image)]:
            reply["images"] = images
        return reply

"""The RPC methods of turns, and of tool calls outside one."""

import asyncio
import json
import secrets
from dataclasses import asdict
from typing import Any

import anyio

from runtime_bridge import Event, HostError, RuntimeBridge, ScopeClosed, ToolCall
from runtime_bridge.kernel import RUNTIMES

from ...sessions.codec import encode_images
from ...sessions.state import Approvals
from ...turns.settings import Setup
from ...turns.turn import RunningTurn
from .params import Environment, Input, Name, user_message


class TurnMethods:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._sessions = setup.sessions

    def serve(self, bridge: RuntimeBridge) -> None:
        bridge.add_method("turn.run", self.run)
        bridge.add_method("turn.start", self.start)
        bridge.add_method("turn.steer", self.steer)
        bridge.add_method("turn.cancel", self.cancel)
        bridge.add_method("turn.cancel_all", self.cancel_all)
        bridge.add_method("runtime.list", self.list_runtimes)
        bridge.add_method("tool.list", self.list_tools)
        bridge.add_method("tool.call", self.call_tool)

    def running(self) -> list[RunningTurn]:
        return [session.turn for session in self._sessions.open_sessions.values() if session.turn]

    async def run(
        self,
        session_id: str,
        input: Input,
        runtime: Name | None = None,
        env: Environment | None = None,
        approvals: Approvals | None = None,
    ) -> Event:
        """Run a turn, and answer at its end. It is aborted if the caller goes away."""
        turn = await self._begin(session_id, input, runtime, env, approvals)
        try:
            return await turn.result()
        except asyncio.CancelledError:
            turn.cancel()
            # Its end may wait out a grace period, which is longer than this call has to end.
            with anyio.move_on_after(turn.terms.scope.supervisor.deadline / 2, shield=True):
                await turn.result()
            raise

    async def start(
        self,
        session_id: str,
        input: Input,
        runtime: Name | None = None,
        env: Environment | None = None,
        approvals: Approvals | None = None,
    ) -> dict[str, str]:
        """Start a turn that outlives its caller, and answer at once."""
        return {"turn_id": (await self._begin(session_id, input, runtime, env, approvals)).id}

    async def steer(self, session_id: str, input: Input) -> dict[str, str]:
        """Say something to the running turn. The model reads it at its next step."""
        turn = (await self._sessions.get(session_id)).turn
        if turn is None:
            raise HostError("No turn is running. Start one instead.", kind="no_turn")
        turn.steer(user_message(input))
        return {"turn_id": turn.id}

    async def cancel(self, session_id: str, turn_id: str | None = None) -> dict[str, bool]:
        """Abort the running turn, if any; with `turn_id`, only if it is that one."""
        turn = (await self._sessions.get(session_id)).turn
        if turn is None or turn_id not in (None, turn.id):
            return {"cancelled": False}
        turn.cancel()
        return {"cancelled": True}

    async def cancel_all(self) -> dict[str, int]:
        """Abort every running turn, and answer when they have all ended."""
        turns = self.running()
        for turn in turns:
            turn.cancel()
        for turn in turns:
            await turn.result()
        return {"cancelled": len(turns)}

    def list_runtimes(self) -> dict[str, list[Event]]:
        """The runtimes that a session can use."""
        entries = sorted(self._setup.registry.all(RUNTIMES), key=lambda entry: entry.name)
        return {"runtimes": [{"name": e.name, "owner": e.scope.activation.owner} for e in entries]}

    async def list_tools(self, session_id: str) -> dict[str, list[Event]]:
        """The tools that a session may call."""
        session = await self._sessions.get(session_id)
        tools = self._setup.gate.tools(self._setup.terms(session, session.scope, None))
        return {"tools": [asdict(tool.spec) | {"alias": tool.spec.alias} for tool in tools]}

    async def call_tool(
        self, session_id: str, name: Name, arguments: dict[str, Any] | None = None
    ) -> Event:
        """Call a tool through the gate. The call is logged, but the model does not see it."""
        session = await self._sessions.get(session_id)
        terms = self._setup.terms(session, session.scope, None)
        call = ToolCall(f"call-{secrets.token_hex(5)}", name, json.dumps(arguments or {}))
        try:
            result = await session.scope.call(self._setup.gate.call, terms, call)
        except ScopeClosed:
            output = terms.interruption(call.call_id)
            return {"call_id": call.call_id, "status": "interrupted", "output": output}
        outcome = {"call_id": call.call_id, "status": result.status, "output": result.text}
        return outcome | encode_images(result.parts)

    async def _begin(
        self,
        session_id: str,
        given: Input,
        runtime: str | None,
        env: Environment | None,
        approvals: Approvals | None,
    ) -> RunningTurn:
        message = user_message(given)
        session = await self._sessions.get(session_id)
        await self._setup.recall_host(session)
        if session.turn and session.turn.ending:  # cancelling answers before the turn has ended
            await session.turn.result()
            session = await self._sessions.get(session_id)
        if session.turn is None:
            self._sessions.set_environment(session, env)
        return RunningTurn(self._setup, session, message, runtime, approvals)

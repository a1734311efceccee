"""Tools that a client runs itself. To the gate they are tools like any other."""

import asyncio
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from runtime_bridge import (
    Caller,
    Conflict,
    Effects,
    Event,
    InvalidArguments,
    NotFound,
    RuntimeBridge,
    Tool,
    ToolContext,
    ToolOutput,
    ToolSpec,
    protocol,
    tool_alias,
)
from runtime_bridge.kernel import TOOLS, Scope

from ...gate.lookup import CLIENT_TOOLS
from ...json_schema import mismatches
from ...sessions.store import SessionStore
from .params import ClientTool

MAX_TOOLS = 128


@dataclass(eq=False)
class _Attachment:
    """One client's tools in one session. Closing its scope ends them, and their calls."""

    scope: Scope
    caller: Caller
    session_id: str
    answers: dict[str, asyncio.Future[ToolOutput]] = field(default_factory=dict)

    def __contains__(self, session_id: object) -> bool:
        """Whether a session has these tools. That ends once the connection starts to close."""
        return session_id == self.session_id and not self.caller.bridge.closed

    def offer(self, tools: list[ClientTool]) -> None:
        for entry in list(self.scope.registrations):
            entry.release()
        for tool in tools:
            self.scope.kernel.registry.add(self.scope, CLIENT_TOOLS, tool.name, self._tool(tool))

    def _tool(self, given: ClientTool) -> Tool:
        async def inspect(arguments: Mapping[str, Any], context: ToolContext) -> Effects:
            if problem := await mismatches(given.input_schema, arguments):
                raise InvalidArguments(problem)
            return Effects()

        async def run(arguments: Mapping[str, Any], context: ToolContext) -> ToolOutput:
            request_id = f"request-{secrets.token_hex(8)}"
            request = protocol.ToolRequest(
                request_id=request_id,
                session_id=self.session_id,
                name=given.name,
                arguments=dict(arguments),
            )
            self.answers[request_id] = asyncio.get_running_loop().create_future()
            try:
                self.caller.notify("tool.request", dict(request))
                return await self.answers[request_id]
            finally:
                del self.answers[request_id]

        spec = ToolSpec(
            given.name,
            given.description,
            {"type": "object"} | given.input_schema,
            given.annotations,
        )
        return Tool(spec, run, inspect, essential=True, sessions=self)


class ClientToolMethods:
    """Handles `tool.attach` and `tool.respond`."""

    def __init__(self, scope: Scope, sessions: SessionStore) -> None:
        self._scope = scope
        self._registry = scope.kernel.registry
        self._sessions = sessions
        self._attached: dict[Caller, dict[str, _Attachment]] = {}
        RuntimeBridge(scope).listen("session.deleted", self._on_deleted)

    def attach(
        self,
        caller: Caller,
        session_id: str,
        tools: Annotated[list[ClientTool], Field(max_length=MAX_TOOLS)],
    ) -> protocol.Empty:
        """Give a session the caller's own tools, in place of those that it gave before.

        They last as long as the connection. Each call comes as a `tool.request` notification.
        """
        self._sessions.stored_path(session_id)
        own = self._attached.get(caller, {}).get(session_id)
        self._ensure_usable(tools, session_id, own)
        (own or self._begin(caller, session_id)).offer(tools)
        return {}

    def respond(
        self, caller: Caller, request_id: str, output: Any, failed: bool = False
    ) -> protocol.Empty:
        """Answer a `tool.request`. An `output` that is not text reaches the model as JSON."""
        for attachment in self._attached.get(caller, {}).values():
            if (answer := attachment.answers.get(request_id)) and not answer.done():
                text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
                answer.set_result(ToolOutput(text, failed=failed))
                return {}
        raise NotFound("No call of this connection's waits for that answer. It may have ended.")

    def _ensure_usable(
        self, tools: list[ClientTool], session_id: str, own: _Attachment | None
    ) -> None:
        others = (*self._registry.all(TOOLS), *self._registry.all(CLIENT_TOOLS))
        taken = {
            tool_alias(entry.name)
            for entry in others
            if entry.value.sessions is None or session_id in entry.value.sessions
            if not (own and entry.scope is own.scope)
        }
        for tool in tools:
            if tool.name in taken:
                raise Conflict(f"The session already has a tool {tool.name}. Choose another name.")
            if tool.input_schema.get("type", "object") != "object":
                raise InvalidArguments(f"The input_schema of {tool.name} must describe an object.")
            taken.add(tool.name)

    def _begin(self, caller: Caller, session_id: str) -> _Attachment:
        if caller not in self._attached:
            caller.bridge.defer(lambda: self._end(caller))
        attachment = _Attachment(self._scope.child(f"tools:{session_id}"), caller, session_id)
        self._attached.setdefault(caller, {})[session_id] = attachment
        return attachment

    def _on_deleted(self, event: Event) -> None:
        for attachments in self._attached.values():
            if attachment := attachments.pop(event["session_id"], None):
                attachment.scope.release()

    def _end(self, caller: Caller) -> None:
        for attachment in self._attached.pop(caller).values():
            attachment.scope.release()

"""The agent's side of ACP. An ACP session is a hostd session, under the same id."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, cast

import acp
import anyio
from acp import RequestError, schema

from hostd.client import Client, ClientError, RpcError
from hostd.client.types import SessionSettings, TurnResult

from .content import turn_input
from .options import set_option, settings_of
from .prompt import EditorPrompt
from .servers import EditorServers
from .updates import Updates

_MAX_LINE = 64 << 20
_PAGE = 100
_STOP_REASONS: dict[str | None, schema.StopReason] = {
    "truncated_reply": "max_tokens",
    "step_limit": "max_turn_requests",
    "refusal": "refusal",
}
_CODES = {"auth": -32000, "not_found": -32002, "invalid_params": -32602}


@asynccontextmanager
async def _host() -> AsyncIterator[Client]:
    """A connection for each request, so that an editor outlives a restart of the daemon."""
    try:
        async with Client(reconnect=False) as client:
            yield client
    except ClientError as error:
        kind = error.kind if isinstance(error, RpcError) else None
        raise RequestError(_CODES.get(kind or "", -32603), str(error)) from None


class EditorAgent:
    """The ACP agent that an editor talks to. The `acp` package calls these methods by name."""

    def __init__(self, version: str, settings: SessionSettings) -> None:
        self._version = version
        self._settings = settings
        self._servers = EditorServers()
        self._shows_forms = False
        self._prompts: dict[str, anyio.Event] = {}
        """For each running prompt, what cancels it."""

    async def serve(self) -> None:
        async with aclosing(self._servers):
            await acp.run_agent(cast("acp.Agent", self), stdio_buffer_limit_bytes=_MAX_LINE)

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: object
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities and client_capabilities.elicitation
        self._shows_forms = bool(elicitation and elicitation.form is not None)
        return schema.InitializeResponse.model_validate(
            {
                "protocolVersion": acp.PROTOCOL_VERSION,
                "agentInfo": {"name": "hostd", "version": self._version},
                "authMethods": [],
                "agentCapabilities": {
                    "loadSession": True,
                    "mcpCapabilities": {"http": True, "sse": True},
                    "promptCapabilities": {"image": True, "embeddedContext": True},
                    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
                },
            }
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: object
    ) -> schema.NewSessionResponse:
        async with _host() as host:
            created = await host.call("session.create", {"cwd": cwd, **self._settings})
            session_id = created["session_id"]
            settings = await settings_of(host, session_id)
            await self._servers.use(session_id, mcp_servers)
        return schema.NewSessionResponse(session_id=session_id, **settings)

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: object
    ) -> schema.ResumeSessionResponse:
        async with _host() as host:
            await self._reopen(host, session_id, cwd, mcp_servers)
            return schema.ResumeSessionResponse(**await settings_of(host, session_id))

    async def load_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: object
    ) -> schema.LoadSessionResponse:
        async with _host() as host:
            await self._reopen(host, session_id, cwd, mcp_servers)
            updates = Updates(cwd, replaying=True)
            after, more = 0, True
            while more:
                page = await host.read_events(session_id, after=after)
                for event in page["events"]:
                    after = event["seq"]
                    for update in updates.of(event):
                        await self._editor.session_update(session_id=session_id, update=update)
                more = page["more"]
            return schema.LoadSessionResponse(**await settings_of(host, session_id))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: object
    ) -> schema.ListSessionsResponse:
        if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
            raise RequestError(-32602, "That cursor is not one of hostd's.")
        start = int(cursor or 0)
        end = start + _PAGE
        async with _host() as host:
            found = (await host.list_sessions(cwd=cwd, limit=end + 1))["sessions"]
        sessions = [
            schema.SessionInfo(
                session_id=s["session_id"], cwd=s["cwd"], title=s["title"], updated_at=s["updated"]
            )
            for s in found[start:end]
        ]
        following = str(end) if len(found) > end else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=following)

    async def set_session_mode(self, session_id: str, mode_id: str, **_: object) -> None:
        async with _host() as host:
            await set_option(host, session_id, "mode", mode_id)

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: object
    ) -> schema.SetSessionConfigOptionResponse:
        async with _host() as host:
            await set_option(host, session_id, config_id, value)
            options = (await settings_of(host, session_id))["config_options"]
        return schema.SetSessionConfigOptionResponse(config_options=options)

    async def close_session(self, session_id: str, **_: object) -> None:
        await self.cancel(session_id)
        async with _host() as host:
            await self._servers.use(session_id, None)
            await host.close_session(session_id)

    async def prompt(
        self, session_id: str, prompt: Sequence[object], **_: object
    ) -> schema.PromptResponse:
        if session_id in self._prompts:
            raise RequestError(-32603, "A turn is running. Wait for it, or cancel it.")
        cancelled = self._prompts[session_id] = anyio.Event()
        try:
            async with _host() as host:
                await self._servers.renew(session_id)
                running = EditorPrompt(host, self._editor, session_id, cancelled, self._shows_forms)
                result = await running.run(turn_input(prompt), os.environ)
        finally:
            del self._prompts[session_id]
        reason = "cancelled" if cancelled.is_set() else _stop_reason(result)
        return schema.PromptResponse(stop_reason=reason)

    async def cancel(self, session_id: str, **_: object) -> None:
        if cancelled := self._prompts.get(session_id):
            cancelled.set()

    async def _reopen(
        self, host: Client, session_id: str, cwd: str, servers: Sequence[Any] | None
    ) -> None:
        """Attach the editor's servers, after checking that it has the session's folder open."""
        session = await host.get_session(session_id)
        if not session["cwd_exists"]:  # the project was renamed, and the editor knows where to
            await host.call("session.update", {"session_id": session_id, "cwd": cwd})
        elif os.path.realpath(cwd) != session["cwd"]:
            raise RequestError(-32602, f"That session works in {session['cwd']}. Open it there.")
        await self._servers.use(session_id, servers)


def _stop_reason(result: TurnResult) -> schema.StopReason:
    if result["status"] != "failed":
        return "end_turn" if result["status"] == "completed" else "cancelled"
    if reason := _STOP_REASONS.get(result["error_kind"]):
        return reason
    code = _CODES["auth"] if result["error_kind"] == "auth" else -32603
    raise RequestError(code, result["error"] or "The turn failed.")

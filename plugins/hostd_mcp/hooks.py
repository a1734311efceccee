"""The plugin's hooks: for turns, for tool calls and for `hostd doctor`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio

from runtime_bridge import (
    Check,
    Limits,
    Message,
    NotFound,
    RuntimeBridge,
    SurfaceItem,
    ToolCall,
    ToolContext,
    TurnInfo,
    hookimpl,
    tool_alias,
)

from .access import by_name, usable_servers
from .discovery import CALL, SEARCH, server_of, unwrap_call
from .pool import ServerPool
from .projects import ProjectServer
from .server import Server

_DOCTOR_TIMEOUT = 10.0
_INSTRUCTIONS = Path(__file__).with_name("prompts") / "instructions.md"


@dataclass(eq=False)
class Hooks:
    """Starts the servers that a turn or a call needs, and reports on them."""

    _bridge: RuntimeBridge
    _pool: ServerPool

    @property
    def _servers(self) -> Mapping[str, Server]:
        return self._pool.servers

    @hookimpl
    async def hostd_before_turn(self, turn: TurnInfo) -> None:
        await self._warn(turn, *self._pool.enter(turn.session_id, turn.cwd))
        self._confine_editable(turn.limits)
        servers = await usable_servers(self._bridge, self._servers, turn.session_id)
        for server in servers:
            server.instance(turn.cwd)
        for server in servers:
            if server.entry.required:
                await server.ready(turn.cwd)

    @hookimpl
    async def hostd_instructions(self, turn: TurnInfo) -> str | None:
        if turn.compact:
            return None
        servers = await usable_servers(self._bridge, self._servers, turn.session_id)
        return "\n".join(map(_instructions, sorted(servers, key=lambda each: each.name))).strip()

    @hookimpl
    async def hostd_resolve_call(self, call: ToolCall, context: ToolContext) -> ToolCall | None:
        inner = unwrap_call(call) if call.name == CALL else None
        name = (inner or call).name
        if "." in name or "__" in name or name == SEARCH:
            self._pool.enter(context.session_id, context.cwd)
        self._confine_editable(context.limits)
        servers = by_name(self._servers.values(), context.session_id)
        server = server_of(name, servers)
        if inner and not server:
            raise NotFound(f"{name[:100]!r} is not an MCP tool. Find one with {SEARCH}.")
        if server and not any(_has_tool(each, name) for each in (server, *servers.values())):
            usable = await usable_servers(self._bridge, self._servers, context.session_id)
            if server in usable or not server.entry.enabled:
                await server.ready(context.cwd)
        return inner

    @hookimpl
    def hostd_health(self) -> list[Check]:
        down = (s for s in self._servers.values() if s.state in ("failed", "needs_login"))
        return [next(_checks(server)) for server in down]

    @hookimpl
    async def hostd_doctor(self) -> list[Check]:
        with anyio.move_on_after(_DOCTOR_TIMEOUT):
            for server in list(self._servers.values()):
                await server.started()
        return [check for server in self._servers.values() for check in _checks(server)]

    def _confine_editable(self, limits: Limits) -> None:
        for server in list(self._servers.values()):
            server.confine_if_editable(limits)

    async def _warn(
        self, turn: TurnInfo, servers: list[ProjectServer], problems: list[str]
    ) -> None:
        """Say at a session's first turn which of its project's servers do not run."""
        lines = list(problems)
        if names := [server.name for server in servers if not server.trusted]:
            listed = ", ".join(names)
            lines.append(
                f"This project has new or changed MCP servers: {listed}. See `hostd trust`."
            )
        if not lines or turn.resumed or any(map(_is_answer, turn.surface)):
            return
        notice = {"session_id": turn.session_id, "text": "\n".join(lines)[:4_000]}
        await self._bridge.call("session.notify", notice)


def _is_answer(item: SurfaceItem) -> bool:
    return isinstance(item, Message) and item.role == "assistant"


def _instructions(server: Server) -> str:
    if not (server.catalog and server.catalog.instructions and server.offers):
        return ""
    text = server.mask(server.catalog.instructions).replace("</server_notes", "<\\/server_notes")
    return _INSTRUCTIONS.read_text().format(name=server.name, text=text)


def _has_tool(server: Server, name: str) -> bool:
    names = (f"{server.name}.{offer.name}" for offer in server.offers)
    return any(name in (full, tool_alias(full)) for full in names)


def _checks(server: Server) -> Iterator[Check]:
    status, label = server.describe(), f"MCP server {server.name}"
    match server.state:
        case "failed":
            fix = f"See `hostd mcp logs {server.name}`, then `hostd mcp restart {server.name}`."
            edit = f"Correct [mcp_servers.{server.name}] in config.toml."
            yield Check(label, "error", status["error"] or "", edit if server.problem else fix)
        case "needs_login":
            fix = f"Run `hostd mcp login {server.name}`."
            yield Check(label, "warning", "It needs a login.", fix)
        case "starting" | "restarting":
            detail = status["error"] or "It has not answered yet."
            yield Check(label, "warning", detail, f"See `hostd mcp logs {server.name}`.")
        case "disabled":
            yield Check(label, "ok", "disabled")
        case state:
            yield Check(
                label, "ok", f"{state}, {len(server.offers)} tools, network: {server.network}"
            )
    for warning in server.warnings:
        yield Check(label, "warning", warning)
    for tool, reason in status["skipped"].items():
        yield Check(label, "warning", f"The tool {tool} is left out: {reason}.")

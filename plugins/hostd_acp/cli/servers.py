"""The MCP servers that an editor passes. The daemon runs them while this process lives."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
from acp import schema

from hostd.client import Client, Disconnected, RpcError
from hostd.client.terminal import one_line


class EditorServers:
    """Attaches each session's servers over one connection, which keeps them running."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Any]] = {}
        self._client: Client | None = None
        self._attaching = anyio.Lock()

    async def use(self, session_id: str, servers: Sequence[Any] | None) -> None:
        """Replace a session's servers."""
        entries = {each.name: entry for each in servers or () if (entry := _entry(each))}
        if self._entries.pop(session_id, None) or entries:
            self._entries[session_id] = entries
            await self.renew(session_id)

    async def renew(self, session_id: str) -> None:
        """Attach the servers again, since the daemon or its MCP plugin may have restarted."""
        if (entries := self._entries.get(session_id)) is None:
            return
        try:
            async with self._attaching:
                answer = await self._attach({"session_id": session_id, "servers": entries})
        except RpcError as error:
            _warn(f"the editor's MCP servers are not used: {error}")
            return
        for server in answer["servers"]:
            if server["error"]:
                _warn(f"the MCP server {server['name']} is not available: {server['error']}")

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _attach(self, params: dict[str, Any]) -> Any:
        if self._client:
            with suppress(Disconnected):
                return await self._client.call("mcp.attach", params)
            await self._client.aclose()
        self._client = await Client(reconnect=False).__aenter__()
        return await self._client.call("mcp.attach", params)


def _entry(server: object) -> dict[str, Any] | None:
    match server:
        case schema.McpServerStdio(command=command, args=args, env=variables):
            env = {"PATH": os.environ.get("PATH")} | {each.name: each.value for each in variables}
            return {"command": [command], "args": args, "env": env, "per_workspace": True}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {header.name: header.value for header in server.headers}
            return {"transport": server.type, "url": server.url, "http_headers": headers}
    _warn("one of the editor's MCP servers uses an unsupported transport.")
    return None


def _warn(text: str) -> None:
    print(f"hostd: {one_line(text)}", file=sys.stderr)

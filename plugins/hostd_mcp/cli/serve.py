"""`hostd mcp serve`: one session's tools as an MCP server. Every call passes the daemon's gate."""

import argparse
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ToolsListChanged
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from hostd.client import Client, ClientError, SyncClient, connect

from ..discovery import CALL, SEARCH

_STARTUP_TIMEOUT = 5.0  # clients commonly give up on a server after ten seconds
_POLL_INTERVAL = 2.0


class _SessionTools:
    """The MCP handlers for one session's tools.

    Each request uses its own connection to the daemon, so closing the connection cancels the
    request, and a daemon restart does no harm.
    """

    def __init__(self, session_id: str) -> None:
        self.changes = InMemorySubscriptionBus()
        self._session = {"session_id": session_id}
        self._listed: list[types.Tool] | None = None
        self._peer: Any = None
        """A client from before 2026-07-28, which is told of changes without asking."""

    async def list_tools(
        self, context: ServerRequestContext[Any], params: object
    ) -> types.ListToolsResult:
        async with Client(reconnect=False) as client:
            if self._listed is None:
                with anyio.move_on_after(_STARTUP_TIMEOUT), suppress(ClientError):
                    await client.call("mcp.list", {"wait": True})
            self._listed = await self._tools(client)
        if context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            self._peer = context.session
        return types.ListToolsResult(tools=self._listed)

    async def call_tool(
        self, context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        call = self._session | {"name": params.name, "arguments": params.arguments}
        try:
            async with Client(reconnect=False) as client:
                result = await client.call("tool.call", call)
                if result["status"] == "failed" and not await self._has(params.name, client):
                    raise MCPError(types.INVALID_PARAMS, result["output"])
        except ClientError as error:
            result = {"status": "failed", "output": str(error)}
        content: list[types.ContentBlock] = [types.TextContent(text=result["output"])]
        for image in result.get("images", ()):
            content.append(types.ImageContent(data=image["data"], mime_type=image["media_type"]))
        return types.CallToolResult(content=content, is_error=result["status"] != "completed")

    async def announce_changes(self) -> None:
        """Poll the tool list, and tell the client when it changes.

        The connection keeps an on-demand daemon alive, but does not start one that was stopped.
        """
        while True:
            with suppress(ClientError):
                async with Client(start=False, reconnect=False) as client:
                    while True:
                        await anyio.sleep(_POLL_INTERVAL)
                        if self._listed is not None:
                            await self._announce(await self._tools(client))
            await anyio.sleep(_POLL_INTERVAL)

    async def _announce(self, tools: list[types.Tool]) -> None:
        if tools != self._listed:
            self._listed = tools
            await self.changes.publish(ToolsListChanged())
            if self._peer:
                await self._peer.send_tool_list_changed()

    async def _has(self, name: str, client: Client) -> bool:
        return any(tool.name == name for tool in self._listed or await self._tools(client))

    async def _tools(self, client: Client) -> list[types.Tool]:
        return [
            types.Tool(
                name=t["alias"],
                description=t["description"],
                input_schema=t["input_schema"],
                annotations=t["annotations"] or None,
            )
            for t in (await client.call("tool.list", self._session))["tools"]
            if t["name"] not in (SEARCH, CALL, "ask_user")  # the client has its own user
        ]


def run(args: argparse.Namespace) -> int:
    settings = {"cwd": str(Path(args.cwd).resolve()), "agent": args.agent, "origin": "mcp"}
    with connect() as client:
        session = client.call(
            "session.create", settings | {"approvals": args.approvals, "env": os.environ}
        )
    try:
        anyio.run(_serve, _SessionTools(session["session_id"]))
    finally:
        with suppress(ClientError), SyncClient(start=False, reconnect=False) as client:
            client.call("session.close", {"session_id": session["session_id"]})
    return 0


async def _serve(tools: _SessionTools) -> None:
    server = Server(
        "hostd",
        version=version("hostd"),
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
        on_subscriptions_listen=ListenHandler(tools.changes),
    )
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks:
        tasks.start_soon(tools.announce_changes)
        await server.run(incoming, outgoing, options)
        tasks.cancel_scope.cancel()

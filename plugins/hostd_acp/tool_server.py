"""Serves one session's tools to its harness over MCP, with a token valid for that process.

It answers each POST with plain JSON. That is all of Streamable HTTP that tools need, and it saves
importing the MCP SDK.
"""

import json
import secrets
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import anyio

from runtime_bridge import HostError, Part, RuntimeBridge, Text, ToolSpec

from .calls import SERVER_NAME
from .listener import ListenerRequest, ListenerResponse, listen
from .peer import MAX_LINE, Json
from .request_handler import RequestHandler

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")


class ToolServer:
    """The private MCP server through which one harness calls hostd's tools."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        tools: Sequence[ToolSpec],
        handler: Callable[[], RequestHandler],
        added_to_results: Json,
    ) -> None:
        self._tools = tools
        self._handler = handler
        self._added_to_results = added_to_results
        self._authorization = f"Bearer {secrets.token_urlsafe(32)}"
        self._calls: dict[str, anyio.CancelScope] = {}
        self.port = listen(bridge, self._serve)

    def described(self, *, over_http: bool) -> Json:
        """Return the server as ACP describes one."""
        url = f"http://127.0.0.1:{self.port}/mcp"
        if over_http:
            headers = [{"name": "Authorization", "value": self._authorization}]
            return {"type": "http", "name": SERVER_NAME, "url": url, "headers": headers}
        return {
            "name": SERVER_NAME,
            "command": sys.executable,
            "args": ["-I", "-S", str(Path(__file__).with_name("relay.py")), url],
            "env": [{"name": "HOSTD_TOOLS_TOKEN", "value": self._authorization}],
        }

    async def _serve(self, request: ListenerRequest) -> ListenerResponse:
        if not secrets.compare_digest(request.authorization, self._authorization.encode()):
            return ListenerResponse(401, "The token is wrong.\n")
        if request.method != b"POST":
            return ListenerResponse(405)
        try:
            message = json.loads(await request.body(MAX_LINE))
        except (ValueError, RecursionError):
            message = None
        match message:
            case {"id": number, "method": str(method)}:
                reply = await self._answer(number, method, message.get("params"))
                body = json.dumps({"jsonrpc": "2.0", "id": number, **reply})
                return ListenerResponse(200, body, "application/json")
            case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                if call := self._calls.get(repr(number)):
                    call.cancel()
            case {"jsonrpc": "2.0"}:
                pass
            case _:
                limit = MAX_LINE >> 20
                return ListenerResponse(400, f"Send one JSON-RPC message of up to {limit} MiB.\n")
        return ListenerResponse(202)

    async def _answer(self, number: object, method: str, params: object) -> Json:
        match method, params:
            case "initialize", {"protocolVersion": wanted}:
                return {
                    "result": {
                        "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                        "capabilities": {"tools": {}},
                        "serverInfo": {"name": SERVER_NAME, "version": version("hostd")},
                    }
                }
            case "ping", _:
                return {"result": {}}
            case "tools/list", _:
                return {"result": {"tools": [_listed(tool) for tool in self._tools]}}
            case "tools/call", {"name": str(name), **rest}:
                result = await self._call(repr(number), name, rest.get("arguments") or {})
                return {"result": result | self._added_to_results}
            case "initialize" | "tools/call", _:
                return {"error": {"code": -32602, "message": "Invalid params"}}
        return {"error": {"code": -32601, "message": "Method not found"}}

    async def _call(self, key: str, name: str, arguments: object) -> Json:
        cause = "The call was cancelled."
        with anyio.CancelScope() as self._calls[key]:
            try:
                result = await self._handler().call_tool(name, arguments)
                content = [_content(part) for part in result.parts]
                return {"content": content, "isError": result.status != "completed"}
            except HostError as error:
                cause = str(error)
            finally:
                self._calls.pop(key, None)
        return {"content": [_content(Text(cause))], "isError": True}


def _listed(tool: ToolSpec) -> Json:
    return {"name": tool.alias, "description": tool.description, "inputSchema": tool.input_schema}


def _content(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image", "mimeType": part.media_type, "data": part.data}

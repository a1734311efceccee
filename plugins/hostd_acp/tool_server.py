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
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from runtime_bridge import HostError, Part, RuntimeBridge, Text, ToolSpec

from .calls import SERVER_NAME
from .peer import MAX_LINE, Json
from .request_handler import RequestHandler

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")


class ToolServer:
    """The private MCP route through which one harness calls hostd's tools."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        tools: Sequence[ToolSpec],
        handler: Callable[[], RequestHandler],
    ) -> None:
        self._bridge = bridge
        self._tools = tools
        self._handler = handler
        self._authorization = f"Bearer {secrets.token_urlsafe(32)}"
        self._calls: dict[str, anyio.CancelScope] = {}

    async def start(self, *, over_http: bool) -> Json:
        """Add the route, and return the server as ACP describes one."""
        path = f"/acp/{secrets.token_hex(8)}"
        self._bridge.add_route(path, self._serve, private=True)
        url = (await self._bridge.call("http.url"))["url"] + path
        if over_http:
            headers = [{"name": "Authorization", "value": self._authorization}]
            return {"type": "http", "name": SERVER_NAME, "url": url, "headers": headers}
        return {
            "name": SERVER_NAME,
            "command": sys.executable,
            "args": ["-I", "-S", str(Path(__file__).with_name("relay.py")), url],
            "env": [{"name": "HOSTD_TOOLS_TOKEN", "value": self._authorization}],
        }

    async def _serve(self, request: Request) -> Response:
        given = request.headers.get("authorization", "").encode()
        if not secrets.compare_digest(given, self._authorization.encode()):
            return PlainTextResponse("The token is wrong.\n", 401)
        if request.method != "POST":
            return Response(status_code=405, headers={"allow": "POST"})
        try:
            message = json.loads(await _body(request))
        except (ValueError, RecursionError, ClientDisconnect):
            message = None
        match message:
            case {"id": number, "method": str(method)}:
                reply = await self._answer(number, method, message.get("params"))
                body = json.dumps({"jsonrpc": "2.0", "id": number, **reply})
                return Response(body, media_type="application/json")
            case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                if call := self._calls.get(repr(number)):
                    call.cancel()
            case {"jsonrpc": "2.0"}:
                pass
            case _:
                limit = MAX_LINE >> 20
                return PlainTextResponse(f"Send one JSON-RPC message of up to {limit} MiB.\n", 400)
        return Response(status_code=202)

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
                return {"result": await self._call(repr(number), name, rest.get("arguments") or {})}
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


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_LINE:
            raise ValueError("too long")
    return body


def _listed(tool: ToolSpec) -> Json:
    return {"name": tool.alias, "description": tool.description, "inputSchema": tool.input_schema}


def _content(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image", "mimeType": part.media_type, "data": part.data}

"""A server made with the official Python SDK: on stdio, or with `http` on a port that it prints.

Over HTTP it is at /mcp, at /sse in the legacy way, and at /guarded/mcp behind a bearer token. An
authorization server that approves everyone issues those tokens. At /sessions/mcp it has only the
versions with sessions, and after /end?status=N it answers N for those that it had.
"""

import base64
import hashlib
import secrets
import socket
import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

TOKEN = "a-token-from-the-entry"

server = MCPServer("sdk", log_level="ERROR")
waits = {"started": 0, "cancelled": 0}


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def header(name: str, context: Context[Any, Any]) -> str:
    """A header of this request."""
    return (context.headers or {}).get(name, "")


@server.tool()
async def wait() -> None:
    """Never answer."""
    waits["started"] += 1
    try:
        await anyio.sleep_forever()
    finally:
        waits["cancelled"] += 1


@server.tool()
def count_waits() -> dict[str, int]:
    """How many calls to `wait` began, and how many were cancelled."""
    return waits


@server.tool()
async def grow(name: str, context: Context[Any, Any]) -> None:
    """Offer one more tool."""
    server.add_tool(lambda: name, name)
    await context.notify_tools_changed()


@server.resource("note://today")
def today() -> str:
    return "Water the plants."


@server.prompt()
def review(file: str) -> str:
    return f"Review {file}."


class Site:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._streamable, self._legacy = server.streamable_http_app(), server.sse_app()
        self._tokens = {TOKEN}
        self._challenges: dict[str, str] = {}
        self._sessions: dict[str, int | None] = {}
        self._pages: dict[str, Callable[[Mapping[str, Any]], Response]] = {
            "/.well-known/oauth-protected-resource/guarded/mcp": self._resource,
            "/.well-known/oauth-authorization-server": self._metadata,
            "/register": lambda _: JSONResponse({"client_id": "registered"}, 201),
            "/authorize": self._authorize,
            "/token": self._token,
            "/expire": self._expire,
            "/end": self._end,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if page := self._pages.get(path):
            request = Request(scope, receive)
            await page({**request.query_params, **await request.form()})(scope, receive, send)
        elif path == "/guarded/mcp":
            token = Request(scope).headers.get("authorization", "").removeprefix("Bearer ")
            refusal = Response(None, 401, {"WWW-Authenticate": "Bearer"})
            app = self._streamable if token in self._tokens else refusal
            await app({**scope, "path": "/mcp"}, receive, send)
        elif path == "/sessions/mcp":
            app = self._refusal(Request(scope).headers) or self._streamable
            await app({**scope, "path": "/mcp"}, receive, send)
        else:
            legacy = path.startswith(("/sse", "/messages"))
            await (self._legacy if legacy else self._streamable)(scope, receive, send)

    def _refusal(self, headers: Mapping[str, str]) -> Response | None:
        if headers.get("mcp-protocol-version", "") > "2026":
            return Response("Unsupported protocol version", 400)
        session = headers.get("mcp-session-id")
        status = session and self._sessions.setdefault(session, None)
        return Response("Bad Request: No valid session ID provided", status) if status else None

    def _end(self, given: Mapping[str, Any]) -> Response:
        self._sessions = dict.fromkeys(self._sessions, int(given["status"]))
        return Response()

    def _resource(self, _: object) -> Response:
        resource = f"{self._origin}/guarded/mcp"
        return JSONResponse({"resource": resource, "authorization_servers": [self._origin]})

    def _metadata(self, _: object) -> Response:
        return JSONResponse(
            {
                "issuer": self._origin,
                "authorization_endpoint": f"{self._origin}/authorize",
                "token_endpoint": f"{self._origin}/token",
                "registration_endpoint": f"{self._origin}/register",
                "code_challenge_methods_supported": ["S256"],
                "client_id_metadata_document_supported": True,
            }
        )

    def _authorize(self, given: Mapping[str, Any]) -> Response:
        self._challenges[code := secrets.token_hex()] = given["code_challenge"]
        answer = urlencode({"code": code, "state": given["state"]})
        return RedirectResponse(f"{given['redirect_uri']}?{answer}", 302)

    def _token(self, given: Mapping[str, Any]) -> Response:
        digest = hashlib.sha256(given.get("code_verifier", "").encode()).digest()
        proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        refreshing = given.get("refresh_token") == "refresh"
        if not refreshing and self._challenges.pop(given.get("code", ""), None) != proof:
            return JSONResponse({"error": "invalid_grant"}, 400)
        self._tokens.add(token := secrets.token_hex())
        grant = {"access_token": token, "token_type": "Bearer", "refresh_token": "refresh"}
        return JSONResponse(grant)

    def _expire(self, _: object) -> Response:
        self._tokens = {TOKEN}
        return Response()


def serve_http() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print(origin, flush=True)
    uvicorn.Server(uvicorn.Config(Site(origin), log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http() if "http" in sys.argv else server.run()

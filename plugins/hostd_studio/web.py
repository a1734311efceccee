"""The ASGI app: static files, the login, and the Host's JSON-RPC for those who are logged in."""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from urllib.parse import urlencode

import anyio
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from runtime_bridge import Audit, HostError, Rpc, RuntimeBridge

from .assets import load_assets, security_headers
from .callbacks import Callbacks
from .logins import Logins, StudioLogin
from .origins import refusal

MAX_BODY = 64 << 20
CALLER = "studio"

_MAX_USER_AGENT = 200
_PROTOCOL = "hostd"
_KEY_PROTOCOL = "key."  # a page cannot add a header to a WebSocket, but it can offer protocols
_RETURNED = "You can close this tab, and go back to Studio.\n可以关闭此标签页，回到 Studio。"  # noqa: RUF001
_LOG_IN = "Log in first: `hostd studio` prints a link. Each link works only once."


class WebApp:
    """The ASGI app that serves Studio's files, its login and JSON-RPC."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        logins: Logins,
        callbacks: Callbacks,
        audit: Audit,
        allowed_hosts: Collection[str],
    ) -> None:
        self._bridge = bridge
        self._logins = logins
        self._callbacks = callbacks
        self._audit = audit
        self._allowed_hosts = allowed_hosts
        self._assets = load_assets()
        self._headers = security_headers(self._assets["/"])
        self._sockets: dict[anyio.CancelScope, StudioLogin] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._socket(WebSocket(scope, receive, send))
            return
        with suppress(ClientDisconnect):
            response = await self._respond(Request(scope, receive))
            response.headers.update(self._headers)
            await response(scope, receive, send)

    def disconnect_logged_out(self) -> None:
        for connected, login in self._sockets.items():
            if not self._logins.admits(login):
                connected.cancel()

    async def _respond(self, request: Request) -> Response:
        if reason := self._refusal(request):
            return PlainTextResponse(reason, 403)
        method, path = request.method, request.scope["path"]
        if method in ("GET", "HEAD") and (asset := self._assets.get(path)):
            return Response(asset.body, media_type=asset.media_type)
        if (method, path) == ("GET", "/login"):
            return self._log_in(request)
        # A browser that comes from another site sends no cookie. The state is the proof.
        state = request.query_params.get("state", "")
        if method == "GET" and self._callbacks.deliver(state, str(request.url)):
            return PlainTextResponse(_RETURNED)
        if not self._logins.admits(_login_of(request)):
            return PlainTextResponse(_LOG_IN, 401, {"Last-Logout": self._logins.last_logout()})
        if (method, path) == ("POST", "/rpc"):
            return await self._post(request)
        return PlainTextResponse("Not found. JSON-RPC is at POST /rpc.", 404)

    def _refusal(self, connection: HTTPConnection) -> str | None:
        headers = connection.headers
        listening = connection.scope["server"][0]
        allowed = [*self._allowed_hosts, f"[{listening}]" if ":" in listening else listening]
        return refusal(headers.get("host", ""), headers.get("origin"), allowed)

    def _log_in(self, request: Request) -> Response:
        browser = _is_navigation(request)
        login = self._logins.redeem(request.query_params.get("token", ""), with_key=browser)
        if login is None and browser:  # the page explains, or goes on with the login that it has
            return Response(self._assets["/"].body, 401, media_type="text/html")
        if login is None:
            return PlainTextResponse(f"This link was already used or has expired. {_LOG_IN}", 401)
        peer = request.client.host if request.client else None
        client = request.headers.get("user-agent", "")[:_MAX_USER_AGENT]
        try:
            self._audit.record("login", what="login", peer=peer, client=client)
        except HostError as error:
            return PlainTextResponse(f"The login cannot be recorded. {error}", 503)
        fragment = urlencode({"key": login.key, "page": request.query_params.get("page", "")})
        response = RedirectResponse(f"/#{fragment}" if browser else "/", 303)
        response.set_cookie(
            _cookie_name(request),
            login.cookie,
            max_age=self._logins.lifetime,
            httponly=True,
            samesite="strict",
        )
        return response

    async def _post(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY:
                return PlainTextResponse(f"The request is larger than {MAX_BODY >> 20} MiB.", 413)
        answers: list[bytes] = []

        async def requests() -> AsyncIterator[bytes]:
            yield bytes(body)

        async def collect(line: bytes) -> None:
            if not line.startswith(b'{"jsonrpc":"2.0","method":'):  # a notification
                answers.append(line)

        async def abort_on_disconnect() -> None:
            await request.receive()
            serving.cancel_scope.cancel()

        rpc: Rpc = await self._bridge.require("rpc")
        async with anyio.create_task_group() as serving:
            serving.start_soon(abort_on_disconnect)
            await rpc.serve(CALLER, requests(), collect)
            serving.cancel_scope.cancel()
        return (
            Response(answers[0], media_type="application/json") if answers else Response(None, 204)
        )

    async def _socket(self, socket: WebSocket) -> None:
        login = _login_of(socket)
        if (
            self._refusal(socket)
            or socket.scope["path"] != "/rpc"
            or not self._logins.admits(login)
        ):
            await socket.close()
            return
        connected = anyio.CancelScope()

        async def requests() -> AsyncIterator[bytes]:
            while (message := await socket.receive())["type"] == "websocket.receive":
                yield message.get("bytes") or (message.get("text") or "").encode()
            connected.cancel()

        async def send(line: bytes) -> None:
            try:
                await socket.send_text(line.decode().rstrip("\n"))
            except (WebSocketDisconnect, RuntimeError):
                connected.cancel()

        rpc: Rpc = await self._bridge.require("rpc")
        await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
        self._sockets[connected] = login
        try:
            with connected:
                await rpc.serve(CALLER, requests(), send)
        finally:
            del self._sockets[connected]
        if socket.client_state is socket.application_state is WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect, RuntimeError):
                await socket.close(1008, "logged out")


def _is_navigation(request: Request) -> bool:
    """Whether a browser is opening the link.

    Browsers send `Sec-Fetch-Dest` to loopback and over TLS, and the other header over plain HTTP.
    """
    headers = request.headers
    return headers.get("sec-fetch-dest") == "document" or "upgrade-insecure-requests" in headers


def _cookie_name(connection: HTTPConnection) -> str:
    """Name the cookie after the port, so that two Hosts do not overwrite each other's."""
    return f"hostd_studio_{connection.scope['server'][1]}"


def _login_of(connection: HTTPConnection) -> StudioLogin:
    offered = connection.scope.get("subprotocols", ())
    keys = (each.removeprefix(_KEY_PROTOCOL) for each in offered if each.startswith(_KEY_PROTOCOL))
    key = next(keys, connection.headers.get("studio-key", ""))
    return StudioLogin(connection.cookies.get(_cookie_name(connection), ""), key)

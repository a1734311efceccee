"""The HTTP listener. It runs while any route exists, and comes back on the same port."""

import os
import socket
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from runtime_bridge import HostError, ScopeClosed, write_atomically
from runtime_bridge.kernel import ROUTES, Scope, running_as
from runtime_bridge.protocol import HttpUrl

from ..config.store import ConfigStore
from .visitors import is_cross_site, is_own_user

_MAX_WEBSOCKET_MESSAGE = 64 << 20
_MAX_ROUTE_DEPTH = 16
_ROUTES_BACK_WITHIN = 60.0

Asgi = MutableMapping[str, Any]
Send = Callable[[Asgi], Awaitable[None]]


class HttpListener:
    """Serves plugins' routes over HTTP."""

    def __init__(self, scope: Scope, config: ConfigStore, port_file: Path) -> None:
        self._scope = scope
        self._registry = scope.kernel.registry
        self._config = config
        self._port_file = port_file
        self._listening: Scope | None = None
        self._url = ""
        self._socket: socket.socket | None = None
        self._inherited: socket.socket | None = None
        self._stop_accepting: Callable[[], None] = lambda: None
        self.open_requests = 0
        """How many plain requests have no complete answer yet."""
        self._lock = anyio.Lock()
        self._registry.watch(scope, ROUTES, self._on_routes_changed)

    async def url(self) -> HttpUrl:
        """Where the routes that plugins have added are served."""
        await self._scope.detached(self._follow_routes)
        if self._listening is None:
            raise HostError("HTTP is off, since no plugin has added a route.", kind="not_found")
        return {"url": self._url}

    def hand_over(self) -> int | None:
        """Stop accepting, and return a copy of the socket for the next process, if there is one."""
        if not (self._listening and self._socket):
            return None
        descriptor = os.dup(self._socket.fileno())
        self._stop_accepting()
        return descriptor

    def inherit(self, descriptor: int) -> None:
        """Use the last process's socket, if a route comes back and the address is the same."""
        self._inherited = socket.socket(fileno=descriptor)
        self._scope.timer(_ROUTES_BACK_WITHIN, self._close_inherited)

    def _close_inherited(self) -> None:
        if self._inherited:
            self._inherited.close()
            self._inherited = None

    def _open(self, host: str, port: int, family: socket.AddressFamily) -> socket.socket:
        addresses = (found[4][:2] for found in socket.getaddrinfo(host or None, port, family))
        if (inherited := self._inherited) and inherited.getsockname()[:2] in addresses:
            self._inherited = None
            return inherited
        self._close_inherited()
        return socket.create_server((host, port), family=family)

    def _on_routes_changed(self) -> None:
        if not self._scope.closing and self._wanted() != (self._listening is not None):
            self._scope.spawn(self._follow_routes)

    def _wanted(self) -> bool:
        return self._registry.has_any(ROUTES)

    async def _follow_routes(self) -> None:
        async with self._lock:
            while self._wanted() != (self._listening is not None):
                if self._listening:
                    listening, self._listening = self._listening, None
                    await listening.aclose()
                else:
                    await self._listen()

    async def _listen(self) -> None:
        scope = self._scope.child("http")
        try:
            await self._serve(scope, self._bind(scope))
        except BaseException:
            await scope.aclose()
            raise
        self._listening = scope

    def _bind(self, scope: Scope) -> socket.socket:
        config = self._config.current
        host = config.http_host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        kept = 0
        with suppress(OSError, ValueError):
            kept = int(self._port_file.read_text()) % 65_536
        last = self._inherited.getsockname()[1] if self._inherited else kept
        for port in [config.http_port] if config.http_port else [last, 0]:
            try:
                listening = self._socket = self._open(host, port, family)
                break
            except OSError as error:
                cause = error.strerror
        else:
            raise HostError(
                f"Cannot serve HTTP on {host}, port {port}: {cause}."
                " Change http_host or http_port in config.toml."
            )
        scope.defer(listening.close)
        if (port := listening.getsockname()[1]) != kept:
            write_atomically(self._port_file, f"{port}\n")
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self._url = f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"
        return listening

    async def _serve(self, scope: Scope, listening: socket.socket) -> None:
        """uvicorn's protocols without its `Server`, which would take over signals and tick."""
        from uvicorn import Config
        from uvicorn.server import ServerState

        config = Config(
            self._dispatch,
            interface="asgi3",
            http="h11",  # which limits the size of a request's head
            ws="websockets-sansio",
            ws_max_size=_MAX_WEBSOCKET_MESSAGE,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        config.load()
        state = ServerState()

        async def end_connections() -> None:
            for connection in list(state.connections):
                connection.transport.abort()
            while state.tasks or state.connections:
                await anyio.sleep(0.01)

        scope.defer(end_connections)
        protocol: Any = config.http_protocol_class
        factory = partial(protocol, config=config, server_state=state, app_state={})
        server = await scope.supervisor.loop.create_server(factory, sock=listening)
        scope.defer(server.close)
        self._stop_accepting = server.close

    async def _dispatch(self, request: Asgi, receive: Any, send: Send) -> None:
        segments = request["path"].split("/", _MAX_ROUTE_DEPTH)
        for depth in range(len(segments), 0, -1):
            if route := await self._registry.find(ROUTES, "/".join(segments[:depth]) or "/"):
                break
        else:
            await _refuse(request, send, 404, "Not found")
            return
        if not route.value.public and (reason := await self._why_refused(request)):
            await _refuse(request, send, 403, f"This route {reason}, since it is not public=True")
            return
        answered = False

        async def watched_send(message: Asgi) -> None:
            nonlocal answered
            answered = True
            with running_as(self._scope):  # uvicorn sets timers here, which are not the plugin's
                await send(message)

        self.open_requests += (plain := request["type"] == "http")
        try:
            await route.scope.call(route.value.app, request, receive, watched_send)
        except ScopeClosed:
            if not answered:
                await _refuse(request, send, 503, "The plugin behind this route was unloaded")
        except HostError as error:
            if answered or error.kind != "plugin_crashed":
                raise
            await _refuse(request, send, 502, "The plugin behind this route crashed")
        finally:
            self.open_requests -= plain

    async def _why_refused(self, request: Asgi) -> str | None:
        if is_cross_site(request, self._config.current.http_host):
            return "does not answer other sites' pages, or other host names"
        ends = request["client"], request["server"]
        if not (all(ends) and await anyio.to_thread.run_sync(is_own_user, *ends)):
            return "answers only the user who runs the daemon"
        return None


async def _refuse(request: Asgi, send: Send, status: int, text: str) -> None:
    if request["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    headers = [(b"content-type", b"text/plain; charset=utf-8")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": f"{text}.\n".encode()})

"""The egress proxy: a sandboxed command's only route to the network.

It checks each request before it even looks up the host. A plain HTTP request gets a connection of
its own to the server, and a CONNECT request becomes a tunnel whose bytes are not read. For a host
that the gate inspects, the proxy is the tunnel's other end, and has each request in it reviewed.
"""

import re
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial

import anyio
import h11
from anyio.abc import ByteStream, SocketStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from runtime_bridge import (
    Forwarding,
    GuardedNetwork,
    HostError,
    HttpRequest,
    Process,
    RuntimeBridge,
)

from . import relay
from .compressed import accepting_what_is_searched
from .dialer import Dialer, can_reuse, secured
from .messages import BROKEN, MAX_HEAD, Headers, HttpStream, ProxyError, RequestHead
from .own_servers import OwnServers
from .ssh_relay import SshRelay
from .trust import JAVA_BUILD_VARIABLES, Trust

MAX_CONNECTIONS = 128
"""The number of connections that one command may have open. Further ones wait."""

_KEEP_ALIVE = 5.0  # short, since an idle connection counts towards MAX_CONNECTIONS
_ACCEPT_RETRY_DELAY = 0.1
_CLIENT_SPEAKS_FIRST = 3.0
"""Seconds of silence after which a tunnel to an unusual port is taken not to be HTTP."""
_LINGER = 30.0
_LINGER_IN_SILENCE = 2.0
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_TLS_HANDSHAKE = b"\x16"
_HTTP_2_PREFACE = b"PRI * HTTP/2.0"
_REQUEST_LINE = re.compile(rb"[A-Z]+( /|\Z| \Z)")

Allows = Callable[[str, int], Awaitable[bool]]


class _CutOffError(Exception):
    """A response ended early, and an HTTP/1.0 client would take an orderly close for its end."""


def proxy_variables(port: int) -> dict[str, str]:
    """Return the environment variables that point programs at the proxy on `port`."""
    url = f"http://127.0.0.1:{port}"
    lower = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
    lower["no_proxy"] = "localhost,127.0.0.1,::1"  # a command's own servers
    upper = {name.upper(): value for name, value in lower.items()}
    npm = {"npm_config_proxy": url, "npm_config_https_proxy": url}  # they win over .npmrc
    return lower | upper | npm | {"NODE_USE_ENV_PROXY": "1"}


def java_build_variables(port: int, env: Mapping[str, str]) -> dict[str, str]:
    """Return the same for Maven, Gradle and sbt, since Java reads only its own properties."""
    options = [
        f"-D{each}.proxyHost=127.0.0.1 -D{each}.proxyPort={port}" for each in ("http", "https")
    ]
    options.append("-Daether.connector.http.useSystemProperties=true")  # for Maven 3.9
    return {name: " ".join([env.get(name, ""), *options]).strip() for name in JAVA_BUILD_VARIABLES}


class Proxy:
    """The HTTP proxy for one command, on a loopback port.

    It owns `bridge`, and closes it when the command ends. `env` is the user's environment, which
    may name an upstream proxy. Without `trust` it ends no TLS.
    """

    def __init__(
        self,
        bridge: RuntimeBridge,
        allows: Allows,
        env: Mapping[str, str],
        trust: Trust | None = None,
        own_servers: OwnServers | None = None,
    ) -> None:
        self._bridge = bridge
        self._allows = allows
        self._guard = guard = allows if isinstance(allows, GuardedNetwork) else None
        self._trust = trust
        self._own_servers = own_servers or OwnServers()
        self._dialer = Dialer(dict(env), self._ensure_allowed)
        self.ssh = SshRelay(bridge, guard.open_ssh) if guard and guard.open_ssh else None
        self._listener = socket.socket()
        bridge.defer(self._listener.close)
        self._listener.setblocking(False)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(1024)
        self.port: int = self._listener.getsockname()[1]

    def serve_for(self, process: Process) -> None:
        """Accept connections until `process` ends."""

        async def release_on_exit() -> None:
            await process.wait_ended()
            self.release()

        self._bridge.spawn(self._accept)
        self._bridge.spawn(release_on_exit)

    def release(self) -> None:
        """Close the listener and all connections."""
        self._bridge.release()

    async def _accept(self) -> None:
        slots = anyio.Semaphore(MAX_CONNECTIONS)

        async def serve(connection: socket.socket) -> None:
            try:
                with suppress(*BROKEN, ValueError, anyio.EndOfStream), connection:
                    async with await SocketStream.from_socket(connection) as client:
                        await self._serve_and_close(client, connection)
            except Exception:  # the command's other connections go on
                self._bridge.log.exception("a connection through the proxy failed")
            finally:
                slots.release()

        async with anyio.create_task_group() as connections:
            while True:
                await slots.acquire()
                await anyio.wait_readable(self._listener)
                try:
                    connections.start_soon(serve, self._listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    slots.release()
                except OSError:  # out of descriptors; the open tunnels go on
                    slots.release()
                    await anyio.sleep(_ACCEPT_RETRY_DELAY)

    async def _serve_and_close(self, client: SocketStream, connection: socket.socket) -> None:
        try:
            with suppress(*BROKEN):
                await self._serve(HttpStream(client, h11.SERVER))
        except _CutOffError:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        else:
            await _linger(client)

    async def _serve(self, client: HttpStream, tunnel: RequestHead | None = None) -> None:
        """Handle a connection's requests in turn. Outside a tunnel, each names its own host."""
        idle_timeout = None
        kept: dict[str, HttpStream] = {}  # by host, the connection of its last download
        try:
            while head := await _next_head(client, idle_timeout):
                if not tunnel and self.ssh and self.ssh.is_meant(head):
                    return await self.ssh.serve(head, client)
                if (request := RequestHead.parse(head, tunnel)).is_tunnel:
                    return await self._tunnel(request, client)
                await self._forward(request, client, kept, reviewed=bool(tunnel))
                if head.http_version == b"1.0" and client.state.our_state is h11.SEND_BODY:
                    raise _CutOffError
                if not client.start_next():
                    return None
                idle_timeout = _KEEP_ALIVE
        except ProxyError as error:
            await client.stream.send(error.response())
        finally:
            for server in kept.values():
                await anyio.aclose_forcefully(server.stream)
        return None

    async def _tunnel(self, request: RequestHead, client: HttpStream) -> None:
        if not await self._inspects(request):
            await self._ensure_allowed(request.host, request.port)
            server, _ = await self._dialer.open(request)
            async with server.stream:
                await client.stream.send(_ESTABLISHED)
                await relay.splice(client, server)
            return
        await client.stream.send(_ESTABLISHED)
        first = client.unparsed
        with anyio.move_on_after(None if request.port in (80, 443) else _CLIENT_SPEAKS_FIRST):
            first = first or await client.stream.receive()
        (stream := BufferedByteStream(client.stream)).feed_data(first)
        if first.startswith(_TLS_HANDSHAKE) and self._trust:
            await self._end_tls(request, stream, self._trust)
        elif _REQUEST_LINE.match(first):
            await self._serve(HttpStream(stream, h11.SERVER), request)
        else:
            if request.host == "::1":  # the client is connected, so it will not try 127.0.0.1
                request = replace(request, host="localhost")
            with suppress(ProxyError):  # another protocol, which could not read an answer
                await self._ensure_allowed(request.host, request.port)
                server, _ = await self._dialer.open(request)
                async with server.stream:
                    await relay.splice(HttpStream(stream, h11.SERVER), server)

    async def _end_tls(self, tunnel: RequestHead, stream: ByteStream, trust: Trust) -> None:
        context = trust.authority.context_for(tunnel.host)
        first = b""
        try:
            tls = await TLSStream.wrap(stream, server_side=True, ssl_context=context)
            first = await tls.receive(MAX_HEAD)
        finally:  # such a client cannot be sent an answer, so the model is told
            if self._guard and (not first or first.startswith(_HTTP_2_PREFACE)):
                self._guard.note_unusable(tunnel.host, tunnel.port)
        (client := HttpStream(tls, h11.SERVER)).state.receive_data(first)
        await self._serve(client, replace(tunnel, tls=True))
        with anyio.move_on_after(1):
            await tls.unwrap()  # tells the client that nothing was cut off, and keeps the socket

    async def _forward(
        self,
        request: RequestHead,
        client: HttpStream,
        kept: dict[str, HttpStream],
        *,
        reviewed: bool,
    ) -> None:
        if reviewed or await self._inspects(request):
            allowed = await self._review(request, client)
        else:
            await self._ensure_allowed(request.host, request.port)
            allowed = Forwarding(request.path, request.headers)
        headers = list(allowed.headers)
        headers = accepting_what_is_searched(headers) if allowed.replacements else headers
        request = replace(request, path=allowed.target, headers=headers)

        async def exchange(server: HttpStream, proxy_headers: Headers | None = None) -> None:
            async with AsyncExitStack() as closing:
                await closing.enter_async_context(server.stream)
                await relay.forward(request, proxy_headers, client, server, allowed)
                if request.shares_connection and not server.unparsed and server.start_next():
                    kept[request.host] = server
                    closing.pop_all()

        if request.shares_connection and (idle := kept.pop(request.host, None)):
            if can_reuse(idle):
                with suppress(ProxyError):  # the server has closed it meanwhile
                    return await exchange(idle)
            await anyio.aclose_forcefully(idle.stream)
        return await exchange(*await self._connect(request, has_secret=allowed.has_secret))

    async def _connect(
        self, request: RequestHead, *, has_secret: bool
    ) -> tuple[HttpStream, Headers | None]:
        """As `Dialer.open`, but also make sure who is at the other end."""
        unverified = has_secret and not request.tls
        listeners = self._own_servers.others_on(request.port) if unverified else None
        server, proxy_headers = await self._dialer.open(request)
        async with AsyncExitStack() as on_failure:
            await on_failure.enter_async_context(server.stream)
            if unverified and not (
                listeners and listeners == self._own_servers.others_on(request.port)
            ):
                raise ProxyError(403, "hostd's sandbox sends no secret to a command's own server.")
            if request.tls:
                assert self._trust
                server = await secured(request, server.stream, await self._trust.toward_servers())
            on_failure.pop_all()
        return server, proxy_headers

    async def _inspects(self, request: RequestHead) -> bool:
        try:
            return self._guard is not None and await self._guard.inspects(
                request.host, request.port
            )
        except HostError as error:
            raise ProxyError(403, f"hostd's sandbox cannot check this request. {error}") from None

    async def _review(self, request: RequestHead, client: HttpStream) -> Forwarding:
        assert self._guard
        shown = partial(HttpRequest, request.method, request.host, request.port, request.path)
        try:
            return await self._guard.review(
                shown(tls=request.tls, headers=request.headers, body=client.peek_body)
            )
        except HostError as error:
            raise ProxyError.refusal(error) from None

    async def _ensure_allowed(self, host: str, port: int) -> None:
        text = f"hostd's sandbox does not allow a connection to {host}, port {port}."
        try:
            allowed = await self._allows(host, port)
        except HostError as error:
            allowed, text = False, f"{text} {error}"
        except Exception:
            self._bridge.log.exception("a connection could not be checked", host=host)
            allowed = False
        if not allowed:
            raise ProxyError(403, text)


async def _next_head(client: HttpStream, timeout: float | None) -> h11.Request | None:
    """Read the head of the next request. Return None if the client sends no more."""
    try:
        with anyio.move_on_after(timeout):
            if isinstance(head := await client.receive(), h11.Request):
                return head
    except h11.RemoteProtocolError as error:
        if error.error_status_hint == 431:
            raise ProxyError(431, f"The headers are over {MAX_HEAD // 1024} KiB.") from None
        raise ProxyError(400, f"The request is not valid HTTP: {error}.") from None
    return None


async def _linger(client: SocketStream) -> None:
    """Stop sending, and discard what the client still sends (RFC 9112, 9.6).

    Closing a socket with unread data resets it, and a client that is uploading loses its answer.
    """
    await relay.send_eof(client)
    with anyio.move_on_after(_LINGER), suppress(TimeoutError, anyio.EndOfStream):
        while True:
            with anyio.fail_after(_LINGER_IN_SILENCE):
                await client.receive()

"""The egress proxy: a sandboxed command's only route to the network.

It checks each request before it even looks up the host. A plain HTTP request gets a connection of
its own to the server, and a CONNECT request becomes a tunnel whose bytes are not inspected.
"""

import ipaddress
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import anyio
import h11
from anyio.abc import SocketStream

from runtime_bridge import HostError, Process, RuntimeBridge, proxy_for

from .messages import MAX_HEAD, Headers, HttpStream, ProxyError, Request, forwarded_response

MAX_CONNECTIONS = 128
"""The number of connections that one command may have open. Further ones wait."""
CONNECT_TIMEOUT = 30.0

_KEEP_ALIVE = 5.0  # short, since an idle connection counts towards MAX_CONNECTIONS
_ACCEPT_RETRY_DELAY = 0.1
_OTHER_METADATA_SERVERS = ("fd00:ec2::254", "100.100.100.200")
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError)

Allows = Callable[[str, int], Awaitable[bool]]


def proxy_variables(port: int) -> dict[str, str]:
    """Return the environment variables that point programs at the proxy on `port`."""
    url = f"http://127.0.0.1:{port}"
    lower = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
    lower["no_proxy"] = "localhost,127.0.0.1,::1"  # a command's own servers
    upper = {name.upper(): value for name, value in lower.items()}
    npm = {"npm_config_proxy": url, "npm_config_https_proxy": url}  # they win over .npmrc
    return lower | upper | npm


class Proxy:
    """The HTTP proxy for one command, on a loopback port.

    It owns `bridge`, and closes it when the command ends. `env` is the user's environment, which
    may name an upstream proxy.
    """

    def __init__(self, bridge: RuntimeBridge, allows: Allows, env: Mapping[str, str]) -> None:
        self._bridge = bridge
        self._allows = allows
        self._env = dict(env)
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
                with suppress(*_BROKEN, ValueError), connection:
                    async with await SocketStream.from_socket(connection) as client:
                        await self._serve(HttpStream(client, h11.SERVER))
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

    async def _serve(self, client: HttpStream) -> None:
        """Handle a connection's requests one after another. Each may be for a different host."""
        idle_timeout = None
        try:
            while request := await _next_request(client, idle_timeout):
                await self._handle(request, client)
                if set(client.state.states.values()) != {h11.DONE}:
                    return
                client.state.start_next_cycle()
                idle_timeout = _KEEP_ALIVE
        except ProxyError as error:
            await client.stream.send(error.response())

    async def _handle(self, request: Request, client: HttpStream) -> None:
        await self._ensure_allowed(request.host, request.port)
        scheme = "https" if request.is_tunnel else "http"
        upstream = proxy_for(scheme, request.host, request.port, self._env)
        try:
            via = urlsplit(upstream) if upstream else None
            stream = await (_dial_proxy(via) if via else self._dial(request.host, request.port))
        except (*_BROKEN, ValueError) as error:
            raise _unreachable(request, error) from None
        async with stream:
            server = HttpStream(stream, h11.CLIENT)
            if not request.is_tunnel:
                await _forward(request, _login(via) if via else None, client, server)
                return
            if via:
                await _request_tunnel(request, via, server)
            await _tunnel(client, server)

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

    async def _dial(self, host: str, port: int) -> SocketStream:
        """Connect to the same addresses that were checked, so no second lookup can differ."""
        found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        failure = OSError()
        for address in addresses:
            if host not in (address, "localhost") and _is_local(address):
                await self._ensure_allowed(address, port)  # anyone can point a name here
            try:
                with anyio.fail_after(CONNECT_TIMEOUT / min(len(addresses), 6)):
                    return await anyio.connect_tcp(address, port)
            except OSError as error:
                failure = error.__cause__ if isinstance(error.__cause__, OSError) else error
        raise failure


async def _dial_proxy(via: SplitResult) -> SocketStream:
    if via.scheme != "http" or not via.hostname:
        raise ProxyError(502, "hostd's sandbox supports only an http:// upstream proxy.")
    with anyio.fail_after(CONNECT_TIMEOUT):
        return await anyio.connect_tcp(via.hostname, via.port or 80)


def _login(via: SplitResult) -> Headers:
    token = b64encode(unquote_to_bytes(via.netloc.rpartition("@")[0]))
    return [(b"Proxy-Authorization", b"Basic " + token)] if token else []


def _unreachable(request: Request, error: Exception) -> ProxyError:
    cause = getattr(error, "strerror", None) or "no valid answer"
    return ProxyError(502, f"Cannot reach {request.authority}: {cause}.")


async def _next_request(client: HttpStream, timeout: float | None) -> Request | None:
    """Read the head of the next request. Return None if the client sends no more."""
    try:
        with anyio.move_on_after(timeout):
            if isinstance(head := await client.receive(), h11.Request):
                return Request.parse(head)
    except h11.RemoteProtocolError as error:
        if error.error_status_hint == 431:
            raise ProxyError(431, f"The headers are over {MAX_HEAD // 1024} KiB.") from None
        raise ProxyError(400, f"The request is not valid HTTP: {error}.") from None
    return None


async def _forward(
    request: Request, proxy_headers: Headers | None, client: HttpStream, server: HttpStream
) -> None:
    """Relay one request and its response. Both stream at once, as the server may answer early."""

    async def upload() -> None:
        with suppress(*_BROKEN):
            await client.copy_body_to(server)
            if client.unparsed or await client.read():
                return  # the client's next request, which waits its turn
        with suppress(*_BROKEN):
            await server.stream.send_eof()

    with suppress(*_BROKEN):  # reading the response fails too, and reports it
        await server.send(request.outgoing(proxy_headers))
    failure = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(upload)
        try:
            while isinstance(head := await server.receive(), h11.InformationalResponse):
                await client.send(forwarded_response(head))
            assert isinstance(head, h11.Response)  # h11 raises for anything else
            await client.send(forwarded_response(head))
            await server.copy_body_to(client)
        except _BROKEN as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure and client.state.our_state is h11.SEND_RESPONSE:
        raise _unreachable(request, failure)


async def _request_tunnel(request: Request, via: SplitResult, server: HttpStream) -> None:
    try:
        with anyio.fail_after(CONNECT_TIMEOUT):
            await server.send(request.outgoing(_login(via)))
            await server.send(h11.EndOfMessage())
            status = getattr(await server.receive(), "status_code", None)
    except _BROKEN as error:
        raise _unreachable(request, error) from None
    if status != 200:
        raise ProxyError(502, f"The proxy at {via.hostname} answered {status}.")


async def _tunnel(client: HttpStream, server: HttpStream) -> None:
    """Copy bytes in both directions until the server closes its end."""
    await client.stream.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_copy, client, server)
        await _copy(server, client)
        tasks.cancel_scope.cancel()


async def _copy(source: HttpStream, sink: HttpStream) -> None:
    with suppress(*_BROKEN):
        if source.unparsed:
            await sink.stream.send(source.unparsed)
        async for data in source.stream:
            await sink.stream.send(data)
    with suppress(*_BROKEN):
        await sink.stream.send_eof()


def _is_local(address: str) -> bool:
    """Whether an address is on this machine or link-local, where clouds serve credentials."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    near = ip.is_loopback or ip.is_link_local or ip.is_unspecified
    return near or str(ip) in _OTHER_METADATA_SERVERS

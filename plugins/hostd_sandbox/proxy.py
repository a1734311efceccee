"""One command's way out: an HTTP proxy that asks about each host before it even looks it up."""

import ipaddress
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from urllib.parse import SplitResult, unquote_to_bytes

import anyio
from anyio.abc import ByteReceiveStream, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from runtime_bridge import HostError, Process, RuntimeBridge

from .http_head import Refusal, Request, closing, parse
from .upstream import upstream_proxy

MAX_CONNECTIONS = 128
"""Of one command. More wait their turn."""
MAX_HEAD = 1 << 16
CONNECT_TIMEOUT = 30.0

_PAUSE = 0.1
_OTHER_METADATA_SERVERS = ("fd00:ec2::254", "100.100.100.200")
_END_OF_HEAD = b"\r\n\r\n"
_BAD_GATEWAY = "502 Bad Gateway"
_GONE = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead)

Allows = Callable[[str, int], Awaitable[bool]]


def proxy_variables(port: int) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}"
    lower = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
    lower["no_proxy"] = "localhost,127.0.0.1,::1"  # a command's own servers
    upper = {name.upper(): value for name, value in lower.items()}
    npm = {"npm_config_proxy": url, "npm_config_https_proxy": url}  # they win over .npmrc
    return lower | upper | npm


class Proxy:
    """It takes `bridge` for its own. `env` is the user's, and may name a proxy to go on through."""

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
        async def until_it_ends() -> None:
            await process.wait_ended()
            self.release()

        self._bridge.spawn(self._accept)
        self._bridge.spawn(until_it_ends)

    def release(self) -> None:
        self._bridge.release()

    async def _accept(self) -> None:
        room = anyio.Semaphore(MAX_CONNECTIONS)

        async def serve(connection: socket.socket) -> None:
            try:
                with suppress(*_GONE, ValueError), connection:
                    async with await SocketStream.from_socket(connection) as client:
                        await self._serve(client)
            finally:
                room.release()

        async with anyio.create_task_group() as connections:
            while True:
                await room.acquire()
                await anyio.wait_readable(self._listener)
                try:
                    connections.start_soon(serve, self._listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    room.release()
                except OSError:  # out of descriptors; the open tunnels go on
                    room.release()
                    await anyio.sleep(_PAUSE)

    async def _serve(self, client: SocketStream) -> None:
        asked = BufferedByteReceiveStream(client)
        async with AsyncExitStack() as held:
            try:
                request = parse(await _head(asked))
                await self._ensure_allowed(request.host, request.port)
                server, answered = await self._open(request, held)
            except Refusal as refusal:
                await client.send(refusal.response())
                return
            async with anyio.create_task_group() as both_ways:
                both_ways.start_soon(_pass_on, asked, server)
                with suppress(*_GONE, Refusal):
                    if request.is_tunnel:
                        await client.send(b"HTTP/1.1 200 Connection established" + _END_OF_HEAD)
                    else:
                        await _pass_on_response_head(answered, client)
                    await _pass_on(answered, client)
                both_ways.cancel_scope.cancel()

    async def _ensure_allowed(self, host: str, port: int) -> None:
        text = f"hostd's sandbox does not allow a connection to {host}, port {port}."
        try:
            allowed = await self._allows(host, port)
        except HostError as error:
            allowed, text = False, f"{text} {error}"
        except Exception:
            self._bridge.log.exception("a connection could not be judged", host=host)
            allowed = False
        if not allowed:
            raise Refusal("403 Denied by hostd's sandbox", text)

    async def _open(
        self, request: Request, held: AsyncExitStack
    ) -> tuple[SocketStream, BufferedByteReceiveStream]:
        try:
            via = upstream_proxy(self._env, "https" if request.is_tunnel else "http", request.host)
            dialled = _dial_proxy(via) if via else self._dial(request.host, request.port)
            server = await held.enter_async_context(await dialled)
            answered = BufferedByteReceiveStream(server)
            if via:
                await _ask_proxy(via, request, server, answered)
            elif not request.is_tunnel:
                await server.send(request.head())
        except (*_GONE, ValueError) as error:
            cause = getattr(error, "strerror", None) or "no answer"
            raise Refusal(_BAD_GATEWAY, f"Cannot reach {request.authority}: {cause}.") from None
        return server, answered

    async def _dial(self, host: str, port: int) -> SocketStream:
        """Connects to the very addresses that it checked, so a second lookup cannot differ."""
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
        raise Refusal(_BAD_GATEWAY, "hostd's sandbox can go on only through an http:// proxy.")
    with anyio.fail_after(CONNECT_TIMEOUT):
        return await anyio.connect_tcp(via.hostname, via.port or 80)


async def _ask_proxy(
    via: SplitResult, request: Request, server: SocketStream, answered: BufferedByteReceiveStream
) -> None:
    login = b64encode(unquote_to_bytes(via.netloc.rpartition("@")[0])).decode()
    headers = [f"Proxy-Authorization: Basic {login}"] if login else []
    with anyio.fail_after(CONNECT_TIMEOUT):
        await server.send(request.head(*headers, for_proxy=True))
        if request.is_tunnel and (status := (await _head(answered))[9:12]) != b"200":
            text = f"The proxy at {via.hostname} answered {status.decode('latin-1')}."
            raise Refusal(_BAD_GATEWAY, text)


async def _head(stream: BufferedByteReceiveStream) -> bytes:
    try:
        return await stream.receive_until(_END_OF_HEAD, MAX_HEAD)
    except anyio.DelimiterNotFound:
        text = f"The headers are over the limit of {MAX_HEAD // 1024} KiB."
        raise Refusal("431 Request Header Fields Too Large", text) from None


async def _pass_on_response_head(answered: BufferedByteReceiveStream, client: SocketStream) -> None:
    while (head := await _head(answered))[9:10] == b"1":  # such as 100 Continue
        await client.send(head + _END_OF_HEAD)
    await client.send(closing(head) + _END_OF_HEAD)


async def _pass_on(source: ByteReceiveStream, sink: SocketStream) -> None:
    with suppress(*_GONE):
        async for data in source:
            await sink.send(data)
    with suppress(*_GONE):
        await sink.send_eof()


def _is_local(address: str) -> bool:
    """This machine, or its link, where clouds serve credentials."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    near = ip.is_loopback or ip.is_link_local or ip.is_unspecified
    return near or str(ip) in _OTHER_METADATA_SERVERS

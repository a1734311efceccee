"""Opens the egress proxy's connections to servers, directly or through the user's own proxy."""

import ipaddress
import socket
import ssl
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from runtime_bridge import proxy_for

from .messages import BROKEN, Headers, HttpStream, ProxyError, RequestHead, unreachable
from .server_socket import ServerSocket

CONNECT_TIMEOUT = 30.0

_OTHER_METADATA_SERVERS = ("fd00:ec2::254", "100.100.100.200")


@dataclass(frozen=True, slots=True)
class Dialer:
    """Connects to the destination of a request that has been allowed."""

    env: Mapping[str, str]
    """The user's environment, which may name an upstream proxy."""
    ensure_allowed: Callable[[str, int], Awaitable[None]]

    async def open(self, request: RequestHead) -> tuple[HttpStream, Headers | None]:
        """Return the connection, and the headers for an upstream proxy if it gets the request."""
        tunnelled = request.is_tunnel or request.tls
        upstream = proxy_for("https" if tunnelled else "http", request.host, request.port, self.env)
        try:
            via = urlsplit(upstream) if upstream else None
            if via and not tunnelled and request.method.upper() == "TRACE" and _login(via):
                raise ProxyError(403, "The answer to TRACE could show the user's proxy password.")
            stream = await (_dial_proxy(via) if via else self._dial(request.host, request.port))
        except (*BROKEN, ValueError) as error:
            raise unreachable(request, error) from None
        server = HttpStream(stream, h11.CLIENT)
        if via and tunnelled:
            try:
                await _request_tunnel(request, via, server)
            except BaseException:
                await anyio.aclose_forcefully(stream)
                raise
        return server, _login(via) if via and not tunnelled else None

    async def _dial(self, host: str, port: int) -> ByteStream:
        """Connect to the same addresses that were checked, so no second lookup can differ."""
        found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        failure = OSError()
        for address in addresses:
            if host not in (address, "localhost") and _is_local(address):
                await self.ensure_allowed(address, port)  # anyone can point a name here
            try:
                with anyio.fail_after(CONNECT_TIMEOUT / min(len(addresses), 6)):
                    return await ServerSocket.connect(address, port)
            except OSError as error:
                failure = error
        raise failure


async def secured(request: RequestHead, stream: ByteStream, context: ssl.SSLContext) -> HttpStream:
    """Start TLS on a connection to a server, and verify that it is the request's."""
    try:
        with anyio.fail_after(CONNECT_TIMEOUT):
            name = request.host.rstrip(".")
            tls = await TLSStream.wrap(
                stream, hostname=name, ssl_context=context, standard_compatible=False
            )
    except ssl.SSLCertVerificationError as error:
        raise ProxyError(
            502,
            f"The certificate of {request.authority} cannot be verified: {error.verify_message}."
            " For a private authority, the user can set SSL_CERT_FILE to a file outside the"
            " project.",
        ) from None
    except (*BROKEN, anyio.EndOfStream, ValueError) as error:
        raise unreachable(request, error) from None
    return HttpStream(tls, h11.CLIENT)


def can_reuse(server: HttpStream) -> bool:
    """Whether an idle TLS connection is still usable. A server may end one with a 408."""
    assert isinstance(server.stream, TLSStream)
    below = server.stream.transport_stream
    return not isinstance(below, ServerSocket) or below.is_quiet()


async def _dial_proxy(via: SplitResult) -> ByteStream:
    if via.scheme != "http" or not via.hostname:
        raise ProxyError(502, "hostd's sandbox supports only an http:// upstream proxy.")
    with anyio.fail_after(CONNECT_TIMEOUT):
        return await anyio.connect_tcp(via.hostname, via.port or 80)


def _login(via: SplitResult) -> Headers:
    token = b64encode(unquote_to_bytes(via.netloc.rpartition("@")[0]))
    return [(b"Proxy-Authorization", b"Basic " + token)] if token else []


async def _request_tunnel(request: RequestHead, via: SplitResult, server: HttpStream) -> None:
    tunnel = RequestHead("CONNECT", request.host, request.port, "", [])
    try:
        with anyio.fail_after(CONNECT_TIMEOUT):
            await server.send(tunnel.outgoing(_login(via)))
            await server.send(h11.EndOfMessage())
            status = getattr(await server.receive(), "status_code", None)
    except BROKEN as error:
        raise unreachable(request, error) from None
    if status != 200:
        raise ProxyError(502, f"The proxy at {via.hostname} answered {status}.")


def _is_local(address: str) -> bool:
    """Whether an address is on this machine or link-local, where clouds serve credentials."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    near = ip.is_loopback or ip.is_link_local or ip.is_unspecified
    return near or str(ip) in _OTHER_METADATA_SERVERS

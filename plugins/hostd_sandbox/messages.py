"""The HTTP side of the egress proxy: reads, checks and rewrites messages, using h11."""

import re
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio
import h11
from anyio.abc import ByteStream

MAX_HEAD = 1 << 16
MAX_PEEK = 1 << 20
BROKEN = (
    *(OSError, h11.ProtocolError),
    *(anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.BusyResourceError),
)
"""The errors of a connection whose peer has gone, or does not follow its protocol."""

Headers = list[tuple[bytes, bytes]]
ResponseHead = h11.Response | h11.InformationalResponse

# Stricter than a general URL parser, so that the host which is checked is the one contacted.
_AUTHORITY = r"(?P<host>[\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::(?P<port>\d{1,5}))?"
_TUNNEL_TARGET = re.compile(_AUTHORITY, re.IGNORECASE)
_URL_TARGET = re.compile(rf"http://(?:[^/?#@]*@)?{_AUTHORITY}(?P<path>[/?].*)?", re.IGNORECASE)
_NOT_FORWARDED = b"host connection keep-alive upgrade proxy-connection proxy-authorization".split()
_DESCRIBE_THE_BODY = {b"content-length", b"transfer-encoding", b"content-encoding"}
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
_REASONS = {
    400: "Bad Request",
    403: "Denied by hostd's sandbox",
    431: "Request Header Fields Too Large",
    502: "Bad Gateway",
}


class ProxyError(Exception):
    """A request that the proxy answers itself, with an error status and this message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def refusal(cls, error: Exception) -> "ProxyError":
        """Return the answer to a request that the gate has refused."""
        return cls(403, f"hostd's sandbox does not allow this request. {error}")

    def response(self) -> bytes:
        """Encode the whole response. The connection must be closed after it."""
        body, writer = f"{self}\n".encode(), h11.Connection(h11.SERVER)
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body)))]
        head = h11.Response(
            status_code=self.status,
            reason=_REASONS[self.status],
            headers=[*headers, ("Connection", "close")],
        )
        return writer.send(head) + body


@dataclass(frozen=True, slots=True)
class RequestHead:
    """The head of one request to the proxy. A CONNECT request has no path and no headers."""

    method: str
    host: str
    port: int
    path: str
    headers: Headers
    tls: bool = False
    """Whether it came through TLS that the proxy ends."""
    wants_websocket: bool = False

    @classmethod
    def parse(cls, head: h11.Request, tunnel: "RequestHead | None" = None) -> "RequestHead":
        """Find the destination of a request. Raises `ProxyError` if it has no valid one.

        Inside a `tunnel`, that is the tunnel's, whatever the request says.
        """
        method, headers = head.method.decode(), _forwarded_headers(head)
        values = dict(head.headers)
        upgrade = b"sec-websocket-key" in values and b"upgrade" in values
        if tunnel:
            if method == "CONNECT" or not head.target.startswith(b"/"):
                raise ProxyError(400, "A request in a tunnel must name a path.")
            named = _TUNNEL_TARGET.fullmatch(values.get(b"host", b"").decode("latin-1"))
            name = named["host"].lower().strip("[]") if named else ""
            # A tunnel to this machine knows only the first address that the client tried.
            host = name if {name, tunnel.host} <= _LOOPBACK else tunnel.host
            return cls(
                method, host, tunnel.port, head.target.decode(), headers, tunnel.tls, upgrade
            )
        connect = method == "CONNECT"
        target = (_TUNNEL_TARGET if connect else _URL_TARGET).fullmatch(head.target.decode())
        if not target:
            raise ProxyError(400, "This proxy takes CONNECT, and requests for http:// URLs.")
        host = target["host"].lower().strip("[]")
        port = int(target["port"] or (443 if connect else 80))
        if not 0 < port < 65536:
            raise ProxyError(400, f"{port} is not a valid port.")
        if connect:
            return cls(method, host, port, "", [])
        return cls(method, host, port, "/" + (target["path"] or "").removeprefix("/"), headers)

    @property
    def is_tunnel(self) -> bool:
        """Whether the client asks for a tunnel."""
        return self.method == "CONNECT"

    @property
    def shares_connection(self) -> bool:
        """Whether it is a download over TLS, which can be sent again if a kept connection fails.

        One with a body is not: a server that ignores it would read it as the next request's start.
        """
        names = {name.lower() for name, _ in self.headers}
        has_more = self.wants_websocket or names & {b"content-length", b"transfer-encoding"}
        return self.tls and self.method in ("GET", "HEAD") and not has_more

    @property
    def authority(self) -> str:
        """The destination as `host:port`."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def outgoing(self, proxy_headers: Headers | None = None) -> h11.Request:
        """Build the head for the server, or for an upstream proxy if `proxy_headers` is given.

        Its Host header names the host that was checked, whatever the client's own said.
        """
        headers = [*self.headers, *(proxy_headers or ())]
        if self.is_tunnel:
            host = target = self.authority
        else:
            host = self.authority.removesuffix(":443" if self.tls else ":80")
            target = self.path if proxy_headers is None else f"http://{host}{self.path}"
            if not self.shares_connection:
                headers += _WEBSOCKET if self.wants_websocket else [(b"Connection", b"close")]
        headers.insert(0, (b"Host", host.encode()))
        return h11.Request(method=self.method, target=target, headers=headers)


def unreachable(request: RequestHead, error: Exception) -> ProxyError:
    """Return the answer for a server that could not be reached, or did not speak HTTP."""
    cause = getattr(error, "strerror", None) or "no valid answer"
    text = f"Cannot reach {request.authority}: {cause}."
    if request.tls and isinstance(error, ssl.SSLError):
        text += (
            " hostd's sandbox reads the requests to this host, so it speaks only HTTP/1.1 and has"
            " no client certificate. If the server needs more, run the command outside the sandbox."
        )
    return ProxyError(502, text)


def forwarded_response(
    head: ResponseHead,
    scrub: Callable[[bytes], bytes],
    *,
    decoded: bool = False,
    last: bool = False,
) -> ResponseHead:
    """Rewrite the head of a server's response for the client, whose body may be `decoded`.

    `last` says that the proxy closes the connection after it.
    """
    dropped = (b"content-encoding", b"content-length") if decoded else ()
    kept = (header for header in _forwarded_headers(head) if header[0].lower() not in dropped)
    headers = [(scrub(name), scrub(value)) for name, value in kept]
    headers += _WEBSOCKET if head.status_code == 101 else []
    headers += [(b"Connection", b"close")] if last else []
    return type(head)(status_code=head.status_code, reason=scrub(head.reason), headers=headers)


def _forwarded_headers(head: h11.Request | ResponseHead) -> Headers:
    """Return a message's headers without those that apply to a single connection."""
    named = b",".join(value for name, value in head.headers if name == b"connection")
    dropped = {*_NOT_FORWARDED, *named.lower().replace(b",", b" ").split()} - _DESCRIBE_THE_BODY
    if b"transfer-encoding" in dict(head.headers):
        dropped.add(b"content-length")  # with both, the next hop could see a hidden request
    return [header for header in head.headers.raw_items() if header[0].lower() not in dropped]


class HttpStream:
    """One end of an HTTP/1.1 connection, on any byte stream."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.state = h11.Connection(role, max_incomplete_event_size=MAX_HEAD - 1)
        self._peeked: deque[object] = deque()

    @property
    def unparsed(self) -> bytes:
        """The bytes received after the last event."""
        return self.state.trailing_data[0]

    def start_next(self) -> bool:
        """Prepare for another request. Return False if the connection cannot carry one."""
        if is_done := set(self.state.states.values()) == {h11.DONE}:
            self.state.start_next_cycle()
            self._peeked.clear()  # what the server answered without reading
        return is_done

    async def receive(self) -> object:
        """Return the next h11 event. Raises `h11.RemoteProtocolError` for invalid HTTP."""
        return self._peeked.popleft() if self._peeked else await self._next_event()

    async def peek_body(self) -> bytes | None:
        """Return a request's body, which `receive` still gives. None if it is over `MAX_PEEK`."""
        if self.state.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while len(body) <= MAX_PEEK and isinstance(event := await self._next_event(), h11.Data):
            body += event.data
        self._peeked.append(h11.Data(bytes(body)))
        if len(body) > MAX_PEEK:
            return None
        self._peeked.append(event)
        return bytes(body)

    async def _next_event(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            await self.read()
        return event

    async def read(self) -> bool:
        """Buffer more bytes from the peer. Return False if it has closed its end."""
        try:
            data = await self.stream.receive(max(MAX_HEAD - len(self.unparsed), 1))
        except anyio.EndOfStream:
            data = b""
        self.state.receive_data(data)
        return bool(data)

    async def send(self, event: h11.Event) -> None:
        """Encode and send an h11 event."""
        if data := self.state.send(event):
            await self.stream.send(data)

    async def send_data(self, data: bytes) -> None:
        """Send a part of a body. An empty one would end a chunked body, so it is skipped."""
        if data:
            await self.send(h11.Data(data))

    async def copy_body_to(
        self, sink: "HttpStream", check: Callable[[bytes], Awaitable[None]] | None
    ) -> None:
        """Stream the body of the current message to its end. `check` sees each part first."""
        while isinstance(event := await self.receive(), h11.Data):
            if check:
                await check(bytes(event.data))
            await sink.send_data(event.data)
        if isinstance(event, h11.EndOfMessage):
            await sink.send(event)

"""The HTTP side of the egress proxy: reads, checks and rewrites messages, using h11."""

import re
from dataclasses import dataclass

import h11
from anyio import EndOfStream
from anyio.abc import ByteStream

MAX_HEAD = 1 << 16

Headers = list[tuple[bytes, bytes]]
ResponseHead = h11.Response | h11.InformationalResponse

# Stricter than a general URL parser, so that the host which is checked is the one contacted.
_AUTHORITY = r"(?P<host>[\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::(?P<port>\d{1,5}))?"
_TUNNEL_TARGET = re.compile(_AUTHORITY, re.IGNORECASE)
_URL_TARGET = re.compile(rf"http://(?:[^/?#@]*@)?{_AUTHORITY}(?P<path>[/?].*)?", re.IGNORECASE)
_NOT_FORWARDED = b"host connection keep-alive upgrade proxy-connection proxy-authorization".split()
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
class Request:
    """The head of one request to the proxy. A CONNECT request has no path and no headers."""

    method: str
    host: str
    port: int
    path: str
    headers: Headers

    @classmethod
    def parse(cls, head: h11.Request) -> "Request":
        """Find the destination of a request. Raises `ProxyError` if it has no valid one."""
        method = head.method.decode()
        tunnel = method == "CONNECT"
        target = (_TUNNEL_TARGET if tunnel else _URL_TARGET).fullmatch(head.target.decode())
        if not target:
            raise ProxyError(400, "This proxy takes CONNECT, and requests for http:// URLs.")
        host = target["host"].lower().strip("[]")
        port = int(target["port"] or (443 if tunnel else 80))
        if not 0 < port < 65536:
            raise ProxyError(400, f"{port} is not a valid port.")
        if tunnel:
            return cls(method, host, port, "", [])
        path = "/" + (target["path"] or "").removeprefix("/")
        return cls(method, host, port, path, _forwarded_headers(head))

    @property
    def is_tunnel(self) -> bool:
        """Whether the client asks for a tunnel."""
        return self.method == "CONNECT"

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
            host = self.authority.removesuffix(":80")
            target = self.path if proxy_headers is None else f"http://{host}{self.path}"
            headers.append((b"Connection", b"close"))
        headers.insert(0, (b"Host", host.encode()))
        return h11.Request(method=self.method, target=target, headers=headers)


def forwarded_response(head: ResponseHead) -> ResponseHead:
    """Rewrite the head of a server's response for the client."""
    headers = _forwarded_headers(head)
    return type(head)(status_code=head.status_code, reason=head.reason, headers=headers)


def _forwarded_headers(head: h11.Request | ResponseHead) -> Headers:
    """Return a message's headers without those that apply to a single connection."""
    dropped = set(_NOT_FORWARDED)
    if b"transfer-encoding" in dict(head.headers):
        dropped.add(b"content-length")  # with both, the next hop could see a hidden request
    return [header for header in head.headers.raw_items() if header[0].lower() not in dropped]


class HttpStream:
    """One end of an HTTP/1.1 connection, on any byte stream."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.state = h11.Connection(role, max_incomplete_event_size=MAX_HEAD - 1)

    @property
    def unparsed(self) -> bytes:
        """The bytes received after the last event."""
        return self.state.trailing_data[0]

    async def receive(self) -> object:
        """Return the next h11 event. Raises `h11.RemoteProtocolError` for invalid HTTP."""
        while (event := self.state.next_event()) is h11.NEED_DATA:
            await self.read()
        return event

    async def read(self) -> bool:
        """Buffer more bytes from the peer. Return False if it has closed its end."""
        try:
            data = await self.stream.receive(max(MAX_HEAD - len(self.unparsed), 1))
        except EndOfStream:
            data = b""
        self.state.receive_data(data)
        return bool(data)

    async def send(self, event: h11.Event) -> None:
        """Encode and send an h11 event."""
        if data := self.state.send(event):
            await self.stream.send(data)

    async def copy_body_to(self, sink: "HttpStream") -> None:
        """Stream the body of the current message, up to and including its end."""
        while isinstance(event := await self.receive(), h11.Data | h11.EndOfMessage):
            await sink.send(event)
            if isinstance(event, h11.EndOfMessage):
                return

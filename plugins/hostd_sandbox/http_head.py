"""Reads the head of a request to the proxy. Pure."""

import re
from dataclasses import dataclass

_AUTHORITY = r"(?P<host>[\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::(?P<port>\d{1,5}))?"
_FLAGS = re.ASCII | re.IGNORECASE
_TUNNEL = re.compile(rf"CONNECT {_AUTHORITY} HTTP/1\.[01]", _FLAGS)
_PLAIN = re.compile(
    rf"(?P<method>[a-z]+) http://(?:[^/?#@ ]*@)?{_AUTHORITY}(?P<path>[/?][!-~\x80-\xff]*)?"
    r" (?P<version>HTTP/1\.[01])",
    _FLAGS,
)
_HEADER = re.compile(r"([!#-'*+.0-9A-Z^-z|~-]+):[^\r\n\0]*")
_OURS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class Refusal(Exception):
    def __init__(self, status: str, text: str) -> None:
        super().__init__(text)
        self.status = status

    def response(self) -> bytes:
        body = f"{self}\n".encode()
        head = f"HTTP/1.1 {self.status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}"
        return f"{head}\r\nConnection: close\r\n\r\n".encode() + body


@dataclass(frozen=True, slots=True)
class Request:
    host: str
    port: int
    method: str = "CONNECT"
    path: str = ""
    version: str = "HTTP/1.1"
    headers: tuple[str, ...] = ()

    @property
    def is_tunnel(self) -> bool:
        return not self.path

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def head(self, *extra: str, for_proxy: bool = False) -> bytes:
        """What to send on. It names the host that was allowed, whatever the client's did."""
        if self.is_tunnel:
            host, target, closing = self.authority, self.authority, []
        else:
            host, closing = self.authority.removesuffix(":80"), ["Connection: close"]
            target = f"http://{host}{self.path}" if for_proxy else self.path
        first = f"{self.method} {target} {self.version}"
        lines = first, f"Host: {host}", *self.headers, *extra, *closing
        return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1")


def parse(head: bytes) -> Request:
    """`head` is without the empty line that ends it."""
    first, *lines = head.decode("latin-1").split("\r\n")
    match = _TUNNEL.fullmatch(first) or _PLAIN.fullmatch(first)
    if not match or not all(map(_HEADER.fullmatch, lines)):
        raise Refusal("400 Bad Request", "This proxy takes CONNECT, and requests for http:// URLs.")
    tunnel = match.re is _TUNNEL
    host, port = match["host"].lower().strip("[]"), int(match["port"] or (443 if tunnel else 80))
    if not 0 < port < 65536:
        raise Refusal("400 Bad Request", f"{port} is not a port.")
    if tunnel:
        return Request(host, port)
    headers = tuple(line for line in lines if line.partition(":")[0].lower() not in _OURS)
    path = "/" + (match["path"] or "").removeprefix("/")
    return Request(host, port, match["method"], path, match["version"], headers)


def closing(response_head: bytes) -> bytes:
    """The client must not use the connection again: its next request may be for another host."""
    lines = response_head.split(b"\r\n")
    kept = (
        line for line in lines if line.partition(b":")[0].lower().decode("latin-1") not in _OURS
    )
    return b"\r\n".join((*kept, b"Connection: close"))

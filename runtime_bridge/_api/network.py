"""What the sandbox's proxy and the gate say to each other about a process's traffic."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from .._process.process import Process
    from .bridge import RuntimeBridge

Network: TypeAlias = Literal["none", "open"] | Callable[[str, int], Awaitable[bool]]
"""No network, all of it, or a proxy that asks this function, which may be a `GuardedNetwork`."""


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """A request that the proxy has read, and has not sent on."""

    method: str
    host: str
    port: int
    target: str
    """The path and the query."""
    _: KW_ONLY
    tls: bool
    headers: Sequence[tuple[bytes, bytes]]
    body: Callable[[], Awaitable[bytes | None]]
    """Reads the body without using it up, at most once. It gives None for one over 1 MiB."""


@dataclass(frozen=True, slots=True)
class Forwarding:
    """What the proxy sends to the server for an allowed request."""

    target: str
    headers: Sequence[tuple[bytes, bytes]] = field(repr=False)
    _: KW_ONLY
    has_secret: bool = False
    """Whether a real secret is among the headers."""
    replacements: Mapping[bytes, bytes] = field(default_factory=dict, repr=False)
    """Values to take out of the response, each with a substitute of the same length."""
    check_body: Callable[[bytes], Awaitable[None]] | None = None
    """Gets each part of the body before it is sent, and refuses by raising a `HostError`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GuardedNetwork:
    """A `Network` whose proxy also reads some hosts' requests, and swaps secrets into them.

    Calling it calls `admit`. The other functions refuse by raising a `HostError`.
    """

    admit: Callable[[str, int], Awaitable[bool]]
    """Whether a connection that the proxy does not read may go to a host and port."""
    inspects: Callable[[str, int], Awaitable[bool]]
    """Whether the proxy ends TLS for a host and port, and has each request reviewed."""
    review: Callable[[HttpRequest], Awaitable[Forwarding]]
    note_unusable: Callable[[str, int], None] = lambda _host, _port: None
    """Is told of a client that gave up at the proxy's TLS for a host and port, or needs HTTP/2."""
    open_ssh: Callable[[RuntimeBridge, Sequence[str]], Awaitable[Process]] | None = None
    """Takes the arguments that git gave to ssh, and runs the user's ssh for the process."""
    ends_tls: bool = False
    """Whether `inspects` can be true, so that the process must trust the proxy's certificates."""
    inspects_loopback: bool = False
    """Whether it can be true for a server on this machine."""
    trusted: Sequence[Path] = ()
    """The user's own certificate files and folders. They and the system's verify each server."""
    trusted_inside: Sequence[Path] = ()
    """Further files that only the process trusts, since it could have written them."""
    direct: bool = False
    """Whether the process may also connect to any address without the proxy."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Added to the process's environment. They hold stand-ins, never secrets."""
    files: Mapping[Path, str] = field(default_factory=dict)
    """Files with stand-ins that the variables name. Each is in a subfolder of `Limits.temp`."""

    async def __call__(self, host: str, port: int) -> bool:
        return await self.admit(host, port)

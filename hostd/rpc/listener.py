"""The unix socket transport: accepts clients, splits their bytes into lines, handles closing."""

import asyncio
import os
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

import anyio

from runtime_bridge.kernel import Scope

from ..home import Home
from ..wire import encode_line
from .connection import CONGESTED_BYTES, Connection
from .dispatch import FRAMING, MAX_LINE, Dispatcher, error_line
from .peers import Peer, peer_of

_HANGUP_POLL = 0.05
_FLUSH_TIMEOUT = 2.0
_RESTARTING = encode_line({"jsonrpc": "2.0", "method": "host.restarting", "params": {}})
_KEEP_THE_FILE: dict[str, Any] = {"cleanup_socket": False} if sys.version_info >= (3, 13) else {}

CheckPeer = Callable[[Peer], str | None]
"""Returns the reason to refuse a peer, or None to accept it."""


class SocketListener:
    """Accepts clients on the daemon's unix socket, and gives each one a `Connection`."""

    def __init__(self, connections: Scope, dispatcher: Dispatcher, check_peer: CheckPeer) -> None:
        self._connections = connections
        self._check_peer = check_peer
        self._dispatcher = dispatcher
        self._loop = connections.supervisor.loop
        self._bound: os.stat_result | None = None
        self._listening: socket.socket | None = None
        self.last_active = time.monotonic()

    def is_bound(self, home: Home) -> bool:
        """Whether the home's socket file is there, and leads to this listener."""
        with suppress(OSError):
            return bool(self._bound and os.path.samestat(self._bound, home.socket.lstat()))
        return False

    async def listen(self, scope: Scope, home: Home, inherited: int | None = None) -> None:
        """Listen until `scope` closes. The caller must hold the home's lock."""
        if inherited is not None and not home.socket.exists():  # removed during the restart
            os.close(inherited)
            inherited = None
        listening = self._listening = socket.socket(socket.AF_UNIX, fileno=inherited)
        scope.defer(listening.close)
        if inherited is None:
            home.socket.unlink(missing_ok=True)  # left by a daemon that died
            with home.socket_address() as address:
                listening.bind(address)
        self._bound = home.socket.lstat()
        home.socket.chmod(0o600)  # before it listens, so that nobody can have connected
        server = await self._loop.create_unix_server(
            self._protocol, sock=listening, backlog=1024, **_KEEP_THE_FILE
        )
        scope.defer(server.close)
        # First, since an open socket keeps its inode's number from going to another daemon's.
        scope.defer(lambda: self._remove_own_socket(home))

    def hand_over(self, home: Home) -> int | None:
        """A copy of the socket for the next process, in which clients queue. Its file now stays."""
        if not (self._listening and self.is_bound(home)):
            return None
        self._bound = None
        return os.dup(self._listening.fileno())

    async def adopt(self, connected: socket.socket, on_close: Callable[[], None]) -> None:
        """Serve a socket that is already connected, as a private Host does."""
        await self._loop.connect_accepted_socket(lambda: self._protocol(on_close), connected)

    def _remove_own_socket(self, home: Home) -> None:
        if self.is_bound(home):
            home.socket.unlink(missing_ok=True)

    def _protocol(self, on_close: Callable[[], None] = lambda: None) -> asyncio.Protocol:
        self.last_active = time.monotonic()
        return _LineProtocol(self._connections, self._dispatcher, self._check_peer, on_close)


@dataclass(eq=False)
class _LineProtocol(asyncio.Protocol):
    _connections: Scope
    _dispatcher: Dispatcher
    _check_peer: CheckPeer
    _on_close: Callable[[], None]
    _connection: Connection | None = None
    _partial: bytearray = field(default_factory=bytearray)
    _skipping: bool = False
    _paused: bool = False
    _input_ended: bool = False
    _lost: asyncio.Event = field(default_factory=asyncio.Event)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer = peer_of(transport.get_extra_info("socket"))
        stopping = self._connections.closing
        reason = "The daemon is stopping." if stopping else self._check_peer(peer)
        if reason:
            refusal = error_line("scope_closed" if stopping else "refused", reason)
            self.send(_RESTARTING if stopping and self._dispatcher.restarting else refusal)
            transport.close()
            return
        self._transport.set_write_buffer_limits(high=CONGESTED_BYTES)
        scope = self._connections.child(f"connection:{peer.pid}")
        scope.defer(self._close)
        self._connection = Connection(scope, self._dispatcher, str(peer), self)

    def data_received(self, data: bytes) -> None:
        if (connection := self._connection) is None:
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            if not self._skipping:
                connection.receive(b"".join((self._partial, end)))
            self._partial.clear()
            self._skipping = False
        if rest and not self._skipping:
            self._partial += rest
            self._check_partial_line(connection)

    def _check_partial_line(self, connection: Connection) -> None:
        """Refuse an unfinished line early if it is too long, or is not newline-delimited JSON."""
        if len(self._partial) > MAX_LINE:
            connection.refuse_long_line()
        elif b"\0" in self._partial[:8]:
            connection.refuse("parse_error", f"That looks like a length prefix. {FRAMING}")
        else:
            return
        self._partial.clear()
        self._skipping = True

    def eof_received(self) -> bool:
        self._input_ended = True
        if self._connection and not self._connection.scope.closing:
            self._connection.receive(bytes(self._partial))
            self._connection.scope.spawn(self._linger, self._connection)
        return True

    async def _linger(self, connection: Connection) -> None:
        """After a half-close, go on answering and notifying. A full close ends everything."""
        hangup = select.poll()
        hangup.register(self._transport.get_extra_info("socket").fileno(), select.POLLHUP)
        while not (hangup.poll(0) and connection.all_started):
            with anyio.move_on_after(_HANGUP_POLL):
                await connection.all_answered()
                subscribed = any(isinstance(held, Scope) for held in connection.scope.stack)
                if not subscribed and not self.unsent:
                    break
                await anyio.sleep_forever()
        connection.scope.release()

    def pause_writing(self) -> None:
        if self._connection:
            self._connection.set_congested(True)

    def resume_writing(self) -> None:
        if self._connection:
            self._connection.set_congested(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost.set()
        if self._connection:
            self._connection.scope.release()
        self._on_close()

    @property
    def unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    def send(self, line: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(line)

    def set_reading(self, reading: bool) -> None:
        if reading == self._paused and not (self._transport.is_closing() or self._input_ended):
            self._paused = not reading
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def drop(self) -> None:
        self._transport.abort()

    async def _close(self) -> None:
        if self._dispatcher.restarting:
            self.send(_RESTARTING)
        self._transport.close()
        with anyio.move_on_after(_FLUSH_TIMEOUT):
            await self._lost.wait()
        if not self._lost.is_set():
            self._transport.abort()

"""The blocking client. It has no thread: it reads the socket only while its caller waits."""

from __future__ import annotations

import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hostd.home import Home

from ._errors import ClientError, Disconnected, RpcError
from ._methods import Methods
from ._protocol import READ_SIZE, Exchange, Reply, response_to
from .lifecycle import DAEMON_TIMEOUT, HomePath, attempts, is_alive, open_socket, reopen_socket

if TYPE_CHECKING:
    from ._typed import FunctionTool
    from .types import Event, Notification, Params, ToolRequest

T = TypeVar("T")


class SyncClient(Methods):
    """A connection to the daemon of a home, or over a given socket, for one thread at a time.

    With `reconnect`, a connection to a home that breaks is made again, with its subscriptions.
    """

    def __init__(
        self, home: HomePath | socket.socket = None, *, start: bool = True, reconnect: bool = True
    ) -> None:
        if isinstance(home, socket.socket):
            self._socket, home, reconnect = home, None, False
        else:
            self._socket = open_socket(home, start=start)
        self._reopen = partial(reopen_socket, Home(home).path, start=start)
        self._exchange = Exchange(reconnect=reconnect)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up. This aborts a pending `run_turn`, but not a turn begun by `start_turn`."""
        if cancellations := self._exchange.cancellations():
            with suppress(OSError):
                self._socket.send(cancellations, socket.MSG_DONTWAIT)
        self._exchange.end(Disconnected("This client is closed."))
        self._socket.close()

    def call(
        self, method: str, params: Params | None = None, *, timeout: float | None = None
    ) -> Any:
        """Call any method. Past `timeout`, raise `TimeoutError`; the Host goes on with the call."""
        deadline = None if timeout is None else time.monotonic() + timeout
        reply = self.send(method, params)
        while not reply.done:
            if not self.receive(None if deadline is None else max(0, deadline - time.monotonic())):
                raise TimeoutError(f"The Host did not answer {method} within {timeout:g} s.")
        return reply.result()

    def events(self, session_id: str) -> Iterator[Event]:
        """The events of a session that this client has subscribed to, as they come."""
        while session_id not in self._exchange.subscribed:
            yield self._exchange.leftover_event(session_id)
        yield from self._drain(self._exchange.events[session_id])

    def notifications(self) -> Iterator[Notification]:
        """Every notification that is not a session's event, as it comes."""
        return self._drain(self._exchange.notifications)

    # The rest is for a caller with a `select` loop of its own.

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, method: str, params: Params | None = None) -> Reply:
        """Make a call without waiting. A later `receive` fills in the reply."""
        self._reconnect_if_lost()
        line, reply = self._exchange.request(method, params)
        if not self._write(line):
            self._exchange.undelivered(reply)
        return reply

    def receive(self, timeout: float | None = None) -> bool:
        """Read from the socket once, and run the tools that were called. False if nothing came."""
        self._reconnect_if_lost()
        self._socket.settimeout(timeout)
        try:
            self._exchange.feed(self._socket.recv(READ_SIZE))
        except (TimeoutError, BlockingIOError):
            return False
        except ConnectionError:
            self._exchange.feed(b"")
        while self._exchange.tool_calls:
            self._run_tool(*self._exchange.tool_calls.popleft())
        return True

    def take_events(self, session_id: str) -> Iterator[Event]:
        """The session's events that have been received. It waits for none."""
        return _taken(self._exchange.events[session_id])

    def take_notifications(self) -> Iterator[Notification]:
        """The other notifications that have been received. It waits for none."""
        return _taken(self._exchange.notifications)

    def _write(self, lines: bytes) -> bool:
        self._socket.settimeout(None)
        try:
            self._socket.sendall(lines)
        except ConnectionError:  # reading will tell why
            return False
        return True

    def _reconnect_if_lost(self) -> None:
        if self._exchange.lost:
            self._socket.close()
            try:
                self._socket = self._reopen()
            except ClientError as error:
                self._exchange.end(error)
            else:
                self._write(self._exchange.resume())
        self._exchange.check_open()

    def _run_tool(self, tool: FunctionTool, request: ToolRequest) -> None:
        try:
            result = tool(request["arguments"])
            if tool.is_async:
                import asyncio

                result = asyncio.run(result)
            self.send("tool.respond", response_to(request, tool.output(result)))
        except Exception as error:
            self.send("tool.respond", response_to(request, error, failed=True))

    def _drain(self, queue: deque[T]) -> Iterator[T]:
        while True:
            yield from _taken(queue)
            self.receive()


def _taken(queue: deque[T]) -> Iterator[T]:
    while queue:
        yield queue.popleft()


def stop_daemon(home: HomePath = None) -> bool:
    """Stop the daemon, and return once it has gone. False if none was running."""
    place = Home(home)
    if not is_alive(place):
        return False
    asked = None
    for _ in attempts(
        f"The daemon has not stopped after {DAEMON_TIMEOUT:.0f} s. "
        f"See {place.logs}, and end the process that holds {place.lock}."
    ):
        listening = _socket_identity(place)
        if not is_alive(place) or (asked and listening not in (None, asked)):
            break  # a new socket is a successor's, which another command has started already
        if not asked:
            with unless_leaving(), SyncClient(home, start=False, reconnect=False) as client:
                asked = listening
                client.call("host.shutdown", timeout=DAEMON_TIMEOUT)
    return True


@contextmanager
def unless_leaving() -> Iterator[None]:
    """Skip the rest of the block if the daemon turns out to have gone, or to be stopping."""
    try:
        yield
    except Disconnected:
        pass
    except RpcError as error:
        if error.kind != "scope_closed":
            raise


def _socket_identity(home: Home) -> tuple[int, int] | None:
    try:
        status = home.socket.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns

"""The async client.

It has no background task, so it needs no task group and wraps no exception in a group. Of the
tasks that wait, one reads the socket for all, and hands that job on when it is done or cancelled.
The waiting tasks also run the tools that were attached.
"""

from __future__ import annotations

import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from ._errors import ClientError, Disconnected
from ._methods import Methods
from ._protocol import READ_SIZE, Exchange, Reply, response_to
from .lifecycle import HomePath, open_socket, reopen_socket

if TYPE_CHECKING:
    from ._typed import FunctionTool
    from .types import Event, Notification, Params, ToolRequest

T = TypeVar("T")


class Client(Methods):
    """A connection to the daemon of a home, open within `async with`. Tasks may share it.

    With `reconnect`, a connection that breaks is made again, with its subscriptions.
    """

    def __init__(
        self, home: HomePath = None, *, start: bool = True, reconnect: bool = True
    ) -> None:
        self._home = home
        self._start = start
        self._connection: socket.socket | None = None
        self._exchange = Exchange(reconnect=reconnect)
        self._unsent = bytearray()  # outlives a cancelled sender, so no line is left half written
        self._sending = anyio.Lock(fast_acquire=True)
        self._reading: anyio.Event | None = None  # set when the read that is under way ends

    async def __aenter__(self) -> Self:
        self._connection = await anyio.to_thread.run_sync(
            lambda: open_socket(self._home, start=self._start)
        )
        self._connection.setblocking(False)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Hang up. This aborts a pending `run_turn`, but not a turn begun by `start_turn`."""
        if self._connection and (cancellations := self._exchange.cancellations()):
            with suppress(OSError):
                self._connection.send(self._unsent + cancellations)
        self._exchange.end(Disconnected("This client is closed."))
        if connection := self._connection:
            self._connection = None
            anyio.notify_closing(connection)
            connection.close()

    async def call(self, method: str, params: Params | None = None) -> Any:
        """Call any method. If the caller is cancelled, the Host still goes on with the call."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        reply = await self._request(method, params)
        await self._wait_until(lambda: reply.done)
        return reply.result()

    def events(self, session_id: str) -> AsyncIterator[Event]:
        """The events of a session that this client has subscribed to, as they come."""
        return self._events(session_id)

    def notifications(self) -> AsyncIterator[Notification]:
        """Every notification that is not a session's event, as it comes."""
        return self._drain(self._exchange.notifications)

    @property
    def _socket(self) -> socket.socket:
        self._exchange.check_open()
        if self._connection is None:
            raise ClientError("This client is not connected: use it in `async with`.")
        return self._connection

    async def _events(self, session_id: str) -> AsyncIterator[Event]:
        if session_id not in self._exchange.subscribed:
            await anyio.lowlevel.checkpoint()  # a task that was started with this one may subscribe
            async with self._sending:  # or be waiting to send that
                pass
        while session_id not in self._exchange.subscribed:
            yield self._exchange.leftover_event(session_id)
        queue = self._exchange.events[session_id]
        while True:
            await self._wait_until(lambda: queue)
            yield queue.popleft()

    async def _drain(self, queue: deque[T]) -> AsyncIterator[T]:
        while True:
            await self._wait_until(lambda: queue)
            yield queue.popleft()

    async def _request(self, method: str, params: Params | None) -> Reply:
        async with self._sending:
            await self._reconnect_if_lost()
            line, reply = self._exchange.request(method, params)
            if not await self._write(line):
                self._exchange.undelivered(reply)
        return reply

    async def _write(self, lines: bytes) -> bool:
        self._unsent += lines
        try:
            while self._unsent:
                try:
                    del self._unsent[: self._socket.send(self._unsent)]
                except BlockingIOError:
                    await anyio.wait_writable(self._socket)
        except (ConnectionError, anyio.ClosedResourceError):
            self._unsent.clear()  # reading will tell why
            return False
        return True

    async def _reconnect_if_lost(self) -> None:
        """The caller must hold the lock on sending."""
        if not self._exchange.lost:
            return
        reopen = partial(reopen_socket, self._home, start=self._start)
        try:
            connection = await anyio.to_thread.run_sync(reopen, abandon_on_cancel=True)
        except ClientError as error:
            self._exchange.end(error)
            return
        if not self._exchange.lost:  # it was closed meanwhile
            connection.close()
            return
        self._socket.close()
        self._connection, self._unsent = connection, bytearray()
        connection.setblocking(False)
        with anyio.CancelScope(shield=True):  # other tasks wait for the answers to these
            await self._write(self._exchange.resume())

    async def _wait_until(self, ready: Callable[[], object]) -> None:
        while not ready():
            if self._exchange.tool_calls:
                await self._run_tool(*self._exchange.tool_calls.popleft())
            elif self._exchange.lost:
                async with self._sending:
                    await self._reconnect_if_lost()
            else:
                await (self._reading.wait() if self._reading else self._read())

    async def _read(self) -> None:
        self._reading = anyio.Event()
        try:
            await anyio.wait_readable(self._socket)
            self._exchange.feed(self._socket.recv(READ_SIZE))
        except BlockingIOError:
            pass
        except (ConnectionError, anyio.ClosedResourceError):
            self._exchange.feed(b"")
        finally:
            self._reading.set()
            self._reading = None

    async def _run_tool(self, tool: FunctionTool, request: ToolRequest) -> None:
        arguments = request["arguments"]
        try:
            running = (
                tool(arguments) if tool.is_async else anyio.to_thread.run_sync(tool, arguments)
            )
            response = response_to(request, tool.output(await running))
            with anyio.CancelScope(shield=True):
                await self._request("tool.respond", response)
        except BaseException as error:  # a cancellation too, or the turn would wait for ever
            with anyio.CancelScope(shield=True), suppress(ClientError):
                await self._request("tool.respond", response_to(request, error, failed=True))
            if not isinstance(error, Exception):
                raise

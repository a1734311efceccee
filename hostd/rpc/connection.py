"""One client, on any transport. Its requests and subscriptions end when its scope closes.

A connection's memory is bounded at each stage. Lines that have not started stop the reading.
Running requests have a limit in number and in bytes. No request starts while too much is unsent,
and a client that never reads its notifications is dropped.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

import anyio

from runtime_bridge import Event, HostError, RuntimeBridge
from runtime_bridge.kernel import Scope

from ..wire import encode_line
from .dispatch import BULK, MAX_LINE, Dispatcher, decode_message, error_line, refusal

MAX_PENDING = 20_000
MAX_PENDING_BYTES = 128 << 20
MAX_BATCH_REPLY = 32 << 20
MAX_UNSENT = 256 << 20
CONGESTED_BYTES = 256 << 10
STOP_READING_BYTES = 32 << 20

_SMALL_REQUEST = 4 << 10  # always taken, so that a client can still cancel or approve
_MAX_WAITING_BYTES = 256 << 10


class Transport(Protocol):
    """What a connection needs of its stream."""

    @property
    def unsent(self) -> int:
        """How many bytes are queued for the client."""

    def send(self, line: bytes) -> None:
        """Queue a line, without waiting."""

    def set_reading(self, reading: bool) -> None:
        """Stop or resume passing lines to the connection."""

    def drop(self) -> None:
        """Disconnect, and discard what is queued."""


class Connection:
    """One client's connection. Methods receive it as their `Caller`."""

    def __init__(
        self, scope: Scope, dispatcher: Dispatcher, name: str, transport: Transport
    ) -> None:
        self.scope = scope
        self.name = name
        self.bridge = RuntimeBridge(scope)
        self._dispatcher = dispatcher
        self._transport = transport
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._pending_bytes = self._batch_bytes = 0
        self._pending = 0
        self._arrived = asyncio.Event()
        self._bulk = anyio.Lock(fast_acquire=True)
        self._answered = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        scope.spawn(self._start_requests)

    @property
    def congested(self) -> bool:
        """Whether the client reads more slowly than the Host writes."""
        return not self._writable.is_set()

    @property
    def all_started(self) -> bool:
        """Whether no line waits for its turn."""
        return not self._arrived.is_set()

    def set_congested(self, congested: bool) -> None:
        """Record that the transport's write buffer has filled up, or has drained."""
        if congested:
            self._writable.clear()
        else:
            self._writable.set()

    async def drained(self) -> None:
        """Wait until the connection is no longer congested."""
        await self._writable.wait()

    def notify(self, method: str, params: Event) -> None:
        """Send a notification to the client."""
        self._send(encode_line({"jsonrpc": "2.0", "method": method, "params": params}))

    def receive(self, line: bytes) -> None:
        """Queue a line from the client. Lines start in order, and do not wait for each other."""
        if self.scope.closing or not line or line.isspace():
            return
        if len(line) > MAX_LINE:
            self.refuse_long_line()
            return
        self._waiting.append(line)
        self._waiting_bytes += len(line)
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self._transport.set_reading(False)
        self._arrived.set()

    def refuse(self, kind: str, detail: str) -> None:
        """Send an error response that has no request id."""
        self._send(error_line(kind, detail))

    def refuse_long_line(self) -> None:
        """Tell the client that a line was too long, and was skipped."""
        self.refuse("too_large", f"A line may have {MAX_LINE >> 20} MiB. This one was skipped.")

    async def request(self, message: Any, size: int) -> None:
        """Answer a request or a batch. The census shows the task under this name."""
        try:
            if isinstance(message, list):
                await self._answer_batch(message)
            else:
                await self._answer(message, self._send, in_batch=False)
        finally:
            self._pending -= len(_members(message))
            self._pending_bytes -= size
            self._answered.set()

    def end_subscriptions(self) -> None:
        """Close all subscriptions at once. One by one would be slow on a busy event loop."""
        for held in list(self.scope.stack):
            if isinstance(held, Scope):
                held.release()

    async def all_answered(self) -> None:
        """Wait until no request is pending."""
        while self._pending or not self.all_started:
            self._answered.clear()
            await self._answered.wait()

    async def _start_requests(self) -> None:
        while True:
            try:
                await self._arrived.wait()
                await self._start_waiting()
            finally:
                self._arrived.clear()
                self._answered.set()

    async def _start_waiting(self) -> None:
        """Start one line in each tick of the loop, so that a flood holds up no other client."""
        while self._waiting and not self.scope.closing:
            await self._room_to_answer()
            line = self._waiting.popleft()
            await self._start(line)
            self._waiting_bytes -= len(line)
            if self._waiting_bytes <= _MAX_WAITING_BYTES:
                self._transport.set_reading(True)
            if self._waiting:
                await asyncio.sleep(0)

    async def _start(self, line: bytes) -> None:
        try:
            message = await decode_message(line)
        except HostError as error:
            self.refuse(error.kind, str(error))
            return
        count, size = len(_members(message)), len(line)
        if self._pending + count > MAX_PENDING:
            limit = f"{MAX_PENDING} unanswered requests"
        elif size > _SMALL_REQUEST and self._pending_bytes + size > MAX_PENDING_BYTES:
            limit = f"{MAX_PENDING_BYTES >> 20} MiB of unanswered requests"
        else:
            self._pending += count
            self._pending_bytes += size
            self.scope.spawn(self.request, message, size)
            return
        self._send(refusal(message, "busy", f"A connection may have {limit}."))

    async def _answer(
        self, request: Any, deliver: Callable[[bytes], None], *, in_batch: bool
    ) -> None:
        method = request.get("method") if isinstance(request, dict) else None
        is_bulk = isinstance(method, str) and method in BULK
        async with self._bulk if is_bulk else nullcontext():
            await self._room_to_answer()
            if in_batch and self._batch_bytes > MAX_BATCH_REPLY:
                deliver(refusal(request, "too_large", f"Not run. {_batch_limit()}"))
            elif answer := await self._dispatcher.answer(request, self):
                # Calls that ran side by side can still overshoot.
                if in_batch and self._batch_bytes > 2 * MAX_BATCH_REPLY:
                    dropped = f"It ran, but its result was dropped. {_batch_limit()}"
                    answer = refusal(request, "too_large", dropped)
                deliver(answer)

    async def _answer_batch(self, requests: list[Any]) -> None:
        answers = [b""] * len(requests)

        def keep(index: int, answer: bytes) -> None:
            answers[index] = answer.rstrip()
            self._batch_bytes += len(answers[index])

        try:
            async with anyio.create_task_group() as members:
                for index, request in enumerate(requests):
                    deliver = partial(keep, index)
                    members.start_soon(partial(self._answer, request, deliver, in_batch=True))
                    await asyncio.sleep(0)
            if any(answers):
                self._send(b"[%s]\n" % b",".join(filter(None, answers)))
        finally:
            self._batch_bytes -= sum(map(len, answers))

    async def _room_to_answer(self) -> None:
        while self.congested and self._transport.unsent > STOP_READING_BYTES:
            await self.drained()

    def _send(self, line: bytes) -> None:
        if self._transport.unsent > MAX_UNSENT:
            if not self.scope.closing:
                self.bridge.log.warning("dropped a client that does not read", client=self.name)
            self._transport.drop()
            self.scope.release()
        elif line:
            self._transport.send(line)


def _members(message: Any) -> list[Any]:
    return message if isinstance(message, list) else [message]


def _batch_limit() -> str:
    return (
        f"The answers to a connection's open batches may have {MAX_BATCH_REPLY >> 20} MiB."
        " Send such requests on lines of their own."
    )


class _StreamTransport:
    """Queues a connection's lines for a plugin's `send`."""

    connection: Connection

    def __init__(
        self, send: Callable[[bytes], Awaitable[None]], serving: anyio.CancelScope
    ) -> None:
        self.unsent = 0
        self.reading = asyncio.Event()
        self.reading.set()
        self.outbox, self.queued = anyio.create_memory_object_stream[bytes](float("inf"))
        self._send = send
        self._serving = serving

    def send(self, line: bytes) -> None:
        self.outbox.send_nowait(line)
        self._count(len(line))

    def set_reading(self, reading: bool) -> None:
        (self.reading.set if reading else self.reading.clear)()

    def drop(self) -> None:
        self._serving.cancel()

    async def send_all(self) -> None:
        async for line in self.queued:
            await self._send(line)
            self._count(-len(line))

    def _count(self, change: int) -> None:
        self.unsent += change
        self.connection.set_congested(self.unsent > CONGESTED_BYTES)


class RpcService:
    """The `rpc` service: serves the socket's methods on a stream that a plugin supplies."""

    def __init__(self, connections: Scope, dispatcher: Dispatcher) -> None:
        self._connections = connections
        self._dispatcher = dispatcher

    async def serve(
        self, name: str, requests: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        """Answer each line of `requests` through `send`, until the stream ends."""
        sending = anyio.create_task_group()
        transport = _StreamTransport(send, sending.cancel_scope)
        with transport.outbox, transport.queued:
            async with sending:
                sending.start_soon(transport.send_all)
                async with self._connections.child(f"connection:{name}") as scope:
                    connection = Connection(scope, self._dispatcher, name, transport)
                    transport.connection = connection
                    scope.defer(transport.reading.set)
                    try:
                        async for line in requests:
                            connection.receive(line)
                            await transport.reading.wait()
                        await connection.all_answered()
                    finally:
                        connection.end_subscriptions()
                transport.outbox.close()

"""One client, on any transport. Its requests and subscriptions end when its scope closes."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable

import anyio

from runtime_bridge import Event, RuntimeBridge
from runtime_bridge.kernel import Scope

from ..wire import encode_line
from .dispatch import MAX_LINE, Dispatcher, error_line

MAX_PENDING = 20_000
CONGESTED_BYTES = 256 << 10
STOP_READING_BYTES = 32 << 20


class Connection:
    """One client's connection. Methods receive it as their `Caller`."""

    def __init__(
        self, scope: Scope, dispatcher: Dispatcher, name: str, write: Callable[[bytes], int]
    ) -> None:
        """`write` queues a line, and returns how many bytes are still unsent."""
        self.scope = scope
        self.name = name
        self.bridge = RuntimeBridge(scope)
        self._dispatcher = dispatcher
        self._write = write
        self._unsent = 0
        self._pending = 0
        self._answered = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def congested(self) -> bool:
        """Whether the client reads more slowly than the Host writes."""
        return not self._writable.is_set()

    def set_congested(self, congested: bool) -> None:
        """Record that the transport's write buffer has filled up, or has drained."""
        if congested:
            self._writable.clear()
        else:
            self._unsent = 0
            self._writable.set()

    async def drained(self) -> None:
        """Wait until the connection is no longer congested."""
        await self._writable.wait()

    def notify(self, method: str, params: Event) -> None:
        """Send a notification to the client."""
        self._write(encode_line({"jsonrpc": "2.0", "method": method, "params": params}))

    def receive(self, line: bytes) -> None:
        """Start a task that answers a line from the client."""
        if self.scope.closing or not line.strip():
            return
        if len(line) > MAX_LINE:
            self.refuse_long_line()
        elif self._pending >= MAX_PENDING:
            self.refuse("busy", f"A connection may have {MAX_PENDING} unanswered requests.")
        else:
            self._pending += 1
            self.scope.spawn(self.request, line)

    def refuse(self, kind: str, detail: str) -> None:
        """Send an error response that has no request id."""
        self._write(error_line(kind, detail))

    def refuse_long_line(self) -> None:
        """Tell the client that a line was too long, and was skipped."""
        self.refuse("too_large", f"A line may have {MAX_LINE >> 20} MiB. This one was skipped.")

    async def request(self, line: bytes) -> None:
        """Answer one line. The census shows the task under this name."""
        try:
            while self.congested and self._unsent > STOP_READING_BYTES:
                await self.drained()  # a few short requests can ask for gigabytes
            if answer := await self._dispatcher.answer(line, self):
                self._unsent = self._write(answer)
        finally:
            self._pending -= 1
            self._answered.set()

    def end_subscriptions(self) -> None:
        """Close all subscriptions at once. One by one would be slow on a busy event loop."""
        for held in list(self.scope.stack):
            if isinstance(held, Scope):
                held.release()

    async def all_answered(self) -> None:
        """Wait until no request is pending."""
        while self._pending:
            self._answered.clear()
            await self._answered.wait()


class RpcService:
    """The `rpc` service: serves the socket's methods on a stream that a plugin supplies."""

    def __init__(self, connections: Scope, dispatcher: Dispatcher) -> None:
        self._connections = connections
        self._dispatcher = dispatcher

    async def serve(
        self, name: str, requests: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        """Answer each line of `requests` through `send`, until the stream ends."""
        outbox, queued = anyio.create_memory_object_stream[bytes](float("inf"))
        unsent = 0

        def write(line: bytes) -> int:
            nonlocal unsent
            unsent += len(line)
            connection.set_congested(unsent > CONGESTED_BYTES)
            outbox.send_nowait(line)
            return unsent

        async def send_all() -> None:
            nonlocal unsent
            async for line in queued:
                await send(line)
                unsent -= len(line)
                connection.set_congested(unsent > CONGESTED_BYTES)

        with outbox, queued:
            async with anyio.create_task_group() as sending:
                sending.start_soon(send_all)
                async with self._connections.child(f"connection:{name}") as scope:
                    connection = Connection(scope, self._dispatcher, name, write)
                    try:
                        async for line in requests:
                            connection.receive(line)
                            if unsent > STOP_READING_BYTES:
                                await connection.drained()
                        await connection.all_answered()
                    finally:
                        connection.end_subscriptions()
                outbox.close()

"""One client, on any transport. Its requests and subscriptions end when its scope closes."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable

import anyio

from runtime_bridge import Event, RuntimeBridge
from runtime_bridge.kernel import Scope

from ..wire import encode_line
from .dispatch import MAX_LINE, Dispatcher, parse, refusal

MAX_PENDING = 20_000
CONGESTED_BYTES = 256 << 10
STOP_READING_BYTES = 32 << 20


class Connection:
    """The `Caller` that methods see."""

    def __init__(
        self, scope: Scope, dispatcher: Dispatcher, name: str, write: Callable[[bytes], int]
    ) -> None:
        """`write` returns how many bytes wait to be sent."""
        self.scope = scope
        self.name = name
        self.bridge = RuntimeBridge(scope)
        self._dispatcher = dispatcher
        self._write = write
        self._context = scope.kernel.root.context(origin=scope)
        self._unsent = 0
        self._pending = 0
        self._answered = asyncio.Event()
        self._keeping_up = asyncio.Event()
        self._keeping_up.set()

    @property
    def congested(self) -> bool:
        return not self._keeping_up.is_set()

    def set_congested(self, congested: bool) -> None:
        if congested:
            self._keeping_up.clear()
        else:
            self._unsent = 0
            self._keeping_up.set()

    async def drained(self) -> None:
        await self._keeping_up.wait()

    def notify(self, method: str, params: Event) -> None:
        self._write(encode_line({"jsonrpc": "2.0", "method": method, "params": params}))

    def receive(self, line: bytes) -> None:
        if self.scope.closing or not line.strip():
            return
        if len(line) > MAX_LINE:
            self.refuse_long_line()
        elif self._pending >= MAX_PENDING:
            self.refuse("busy", f"A connection may have {MAX_PENDING} unanswered requests.")
        else:
            self._begin(parse(line))

    def refuse(self, kind: str, detail: str) -> None:
        self._write(encode_line(refusal(kind, detail)))

    def refuse_long_line(self) -> None:
        self.refuse("too_large", f"A line may have {MAX_LINE >> 20} MiB. This one was skipped.")

    def _begin(self, message: object) -> None:
        # With others unanswered it would overtake those that have yet to start.
        in_turn = not (self._pending or self.congested)
        if not (in_turn and (method := self._dispatcher.plain_method(message))):
            self._pending += 1
            self.scope.spawn(self.request, message)
        elif answer := self._context.run(self._dispatcher.answer_at_once, method, message, self):
            self._unsent = self._write(answer)

    async def request(self, message: object) -> None:
        try:
            while self.congested and self._unsent > STOP_READING_BYTES:
                await self.drained()  # a few short requests can ask for gigabytes
            if answer := await self._dispatcher.answer(message, self):
                self._unsent = self._write(answer)
        finally:
            self._pending -= 1
            self._answered.set()

    def end_subscriptions(self) -> None:
        """All at once: in turn, each would take two rounds of a loop that may be busy."""
        for held in list(self.scope.stack):
            if isinstance(held, Scope):
                held.release()

    async def all_answered(self) -> None:
        while self._pending:
            self._answered.clear()
            await self._answered.wait()


class RpcService:
    """The `rpc` service: the socket's methods, on a stream that a plugin brings."""

    def __init__(self, connections: Scope, dispatcher: Dispatcher) -> None:
        self._connections = connections
        self._dispatcher = dispatcher

    async def serve(
        self, name: str, requests: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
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

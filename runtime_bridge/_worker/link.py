"""Calls between a worker and its Host. Each side has a `Link`, and both work alike.

A message is a header and an encoded value. A call names something that the other side has shared,
and gets exactly one answer, also after it is cancelled.
"""

import asyncio
import inspect
import itertools
import struct
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, Literal, TypeAlias

import anyio

from .._kernel.context import current_scope
from .._kernel.scope import Scope
from .._kernel.tasks import Call
from ..protocol.errors import HostError
from . import codec

MAX_MESSAGE = 256 << 20
ROOT = 0
"""The number of the object that each side shares from the start."""

Members: TypeAlias = Mapping[str, Literal["value", "sync", "async"]]
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]] | None
"""What a member is called with, or None to read it."""

_HEADER = struct.Struct("!BQQI")  # kind, the call's number, the call that caused it, body size

_answering: ContextVar[tuple[object, int]] = ContextVar("answering", default=(None, 0))


class Kind(IntEnum):
    """What a message is."""

    CALL = 1
    BLOCKING_CALL = 2
    """Only a worker makes these. The answer has its own socket, so that any thread can wait."""
    RESULT = 3
    ERROR = 4
    CANCEL = 5
    FORGET = 6
    """The sender no longer refers to these shared objects."""


@dataclass(frozen=True, slots=True)
class _Shared:
    target: object
    members: Members
    """All that the other side may use."""
    scope: Scope


class Messages:
    """Splits a stream of bytes into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
        """Yield the kind, number, cause and body of each message that is now complete."""
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            kind, number, cause, size = _HEADER.unpack_from(self._buffer)
            _check_size(size)
            if len(self._buffer) < (end := _HEADER.size + size):
                return
            body = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            yield kind, number, cause, body


class LinkReply:
    """The answer to a call that has been sent. Cancelling an `await` of it cancels the call."""

    def __init__(self, link: "Link", number: int) -> None:
        self.context = copy_context()
        """The caller's, in which the calls that this one causes are answered."""
        self.arrived = asyncio.Event()
        self._link = link
        self._number = number
        self._outcome: tuple[int, Any] = Kind.RESULT, None

    def settle(self, kind: int, value: object) -> None:
        """Take the result or the error."""
        self._outcome = kind, value
        self.arrived.set()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._wait().__await__()

    async def _wait(self) -> Any:
        try:
            await self.arrived.wait()
        except asyncio.CancelledError:
            self._link.send(Kind.CANCEL, self._number)
            # Less than the deadline, so that the caller is not blamed for a stuck callee.
            with anyio.move_on_after(0.9 * self._link.scope.supervisor.deadline, shield=True):
                await self.arrived.wait()
            raise
        (kind, value), self._outcome = self._outcome, (Kind.RESULT, None)
        if kind == Kind.ERROR:
            raise value
        return value


class Link:
    """One side of the connection. Subclasses move the bytes, and say how objects are shared.

    `scope` owns the tasks that answer calls, unless an object is shared with another.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.refusal: str | None = None
        """Why no more calls can be made, once the link has ended."""
        self.forgotten: deque[int] = deque()
        self._numbers = itertools.count(1)
        self._shared: dict[int, _Shared] = {}
        self._waiting: dict[int, LinkReply] = {}
        self._running: dict[int, _Answer] = {}
        self._incoming = Messages()
        self._sending = threading.RLock()
        self._identity = object()

    def write(self, data: bytes, *, to_blocked_caller: bool) -> None:
        """Pass bytes to the other side."""
        raise NotImplementedError

    def describe(self, value: object) -> codec.Tagged:
        """Share an object that is not data, and return what the other side needs to use it."""
        raise NotImplementedError

    def stand_in(self, tag: str, payload: Any) -> object:
        """Return this side's stand-in for what the other side has described."""
        raise NotImplementedError

    def block(self, target: int, member: str, arguments: Arguments) -> Any:
        """Call the other side, and block this thread until it answers. A Host never does that."""
        raise codec.cannot_cross(f"The synchronous member {member!r}")

    def share(
        self, target: object, members: Members, scope: Scope, number: int | None = None
    ) -> int:
        """Let the other side use these members of an object, and return the object's number."""
        number = next(self._numbers) if number is None else number
        self._shared[number] = _Shared(target, members, scope)
        return number

    def call(self, target: int, member: str, arguments: Arguments) -> LinkReply:
        """Send a call now. Nobody needs to await the reply."""
        reply = LinkReply(self, number := next(self._numbers))
        if self.refusal:
            reply.settle(Kind.ERROR, HostError(self.refusal, kind="plugin_failed"))
        else:
            self.send(Kind.CALL, number, (target, member, arguments))
            self._waiting[number] = reply
        return reply

    def ask(self, member: str, *args: object) -> LinkReply:
        """Call a method of the other side's root object."""
        return self.call(ROOT, member, (args, {}))

    def send(
        self, kind: Kind, number: int, value: object = None, *, to_blocked_caller: bool = False
    ) -> None:
        """Send one message. If its value cannot cross, raise and send nothing."""
        if self.refusal:
            return
        identity, cause = _answering.get()
        with self._sending:
            known = len(self._shared)
            try:
                body = codec.encode(value, self.describe)
                _check_size(len(body))
            except Exception:
                while len(self._shared) > known:
                    self._shared.popitem()
                raise
            header = _HEADER.pack(kind, number, cause * (identity is self._identity), len(body))
            if self.forgotten and not to_blocked_caller:
                numbers = [self.forgotten.popleft() for _ in range(len(self.forgotten))]
                extra = codec.encode(numbers)
                body += _HEADER.pack(Kind.FORGET, 0, 0, len(extra)) + extra
            self.write(header + body, to_blocked_caller=to_blocked_caller)

    def receive(self, data: bytes) -> None:
        """Act on the messages in the next bytes. Raise if the stream makes no sense."""
        for kind, number, cause, body in self._incoming.feed(data):
            if self.refusal:
                return
            if kind in (Kind.CALL, Kind.BLOCKING_CALL):
                self._answer(number, cause, body, blocked=kind == Kind.BLOCKING_CALL)
            elif kind == Kind.CANCEL:
                if running := self._running.get(number):
                    running.release()
            elif kind == Kind.FORGET:
                for forgotten in codec.decode(body, self.stand_in):
                    del self._shared[forgotten]
            elif number:  # the answer to call 0 is of no interest
                value = codec.decode(body, self.stand_in)
                self._waiting.pop(number).settle(kind, value)

    async def end(self, refusal: str, failure: Callable[[], HostError]) -> None:
        """Cancel the calls that this side answers, and then fail those that it waits for."""
        self.refusal = self.refusal or refusal
        running = list(self._running.values())
        for answer in running:
            answer.release()
        try:
            for answer in running:
                await answer.wait_ended()
        finally:
            self._shared.clear()
            while self._waiting:
                self._waiting.popitem()[1].settle(Kind.ERROR, failure())

    def _answer(self, number: int, cause: int, body: bytes, *, blocked: bool) -> None:
        reply = partial(self._reply, number, blocked)
        try:
            target, member, arguments = codec.decode(body, self.stand_in)
            shared = self._shared[target]
            is_async = shared.members[member] == "async"
            context = self._context_for(shared.scope, number, cause)
            work = partial(_use, shared.target, member, arguments)
            if not is_async:  # now, so that such calls keep their order
                result = context.run(work)
                if blocked or not inspect.isawaitable(result):
                    reply(lambda: result)
                    return
                work = partial(_identity, result)
            shared.scope.ensure_open()
            self._running[number] = answer = _Answer(shared.scope, member, work, reply)
            answer.start(context)
        except Exception as error:
            reply(partial(_raise, error))

    def _context_for(self, scope: Scope, number: int, cause: int) -> Context:
        caller = self._waiting.get(cause)
        context = caller.context.copy() if caller else scope.context()
        context.run(current_scope.set, scope)
        context.run(_answering.set, (self._identity, number))
        return context

    def _reply(self, number: int, blocked: bool, outcome: Callable[[], object]) -> None:
        self._running.pop(number, None)
        send = partial(self.send, to_blocked_caller=blocked)
        try:
            send(Kind.RESULT, number, outcome())
        except BaseException as error:
            with suppress(HostError):
                return send(Kind.ERROR, number, error)
            send(Kind.ERROR, number, codec.cannot_cross(f"A detail of the error {str(error)!r}"))


class _Answer(Call[object]):
    """The task that answers one call from the other side."""

    def __init__(
        self,
        scope: Scope,
        name: str,
        work: Callable[[], object],
        reply: Callable[[Callable[[], object]], None],
    ) -> None:
        super().__init__(scope, "request", name, work, __file__)
        scope.calls[self] = None
        self._reply = reply

    def _end(self) -> None:
        if not self.ended:
            super()._end()
            self._reply(self.outcome)


def _use(target: object, member: str, arguments: Arguments) -> object:
    value = getattr(target, member)
    return value(*arguments[0], **arguments[1]) if arguments else value


def _identity(value: object) -> object:
    return value


def _raise(error: Exception) -> None:
    raise error


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE:
        raise HostError(
            f"A value of {size >> 20} MiB cannot pass between a plugin and the Host. The limit is"
            f" {MAX_MESSAGE >> 20} MiB: send it in parts, or through a file.",
            kind="too_large",
        )

"""The objects that stay in one process while the other uses them: functions, bridges, processes,
and whatever fits one of the API's interfaces. Their members are read from those types.
"""

import functools
import inspect
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from anyio.abc import ByteReceiveStream

from .._api.bridge import RuntimeBridge
from .._api.methods import Caller
from .._api.runtimes import Turn, TurnInfo
from .._api.tools import ToolContext
from .._kernel.resource import Resource, name_of
from .._kernel.scope import Scope
from .._process.pipes import PipeReader, PipeWriter
from .._process.process import Process
from . import codec
from .link import ROOT, Link, LinkReply, Members

F = TypeVar("F", bound=Callable[..., Any])

PROTOCOLS = (Turn, TurnInfo, ToolContext, Caller)
CLASSES = (Process, PipeReader, PipeWriter)

_ABSENT = object()


@functools.cache
def members_of(interface: type) -> Members:
    """Return the public members of a class, and how each is used."""
    declared = {name for cls in interface.__mro__ for name in inspect.get_annotations(cls)}
    return {
        name: kind_of(getattr(interface, name, None))
        for name in {*dir(interface), *declared}
        if not name.startswith("_")
    }


def kind_of(member: object) -> Any:
    """Return `async` or `sync` for a function, and `value` for anything else."""
    if not callable(member):
        return "value"
    is_async = any(map(inspect.iscoroutinefunction, (member, type(member).__call__)))
    return "async" if is_async else "sync"


def operation(method: F) -> F:
    """Mark a method of a `SharingLink` as one that the other side can `ask` for."""
    vars(method)["is_operation"] = True
    return method


class Share:
    """Marks an object to be shared as an `interface`, whose members it need not inherit."""

    def __init__(self, target: object, interface: type) -> None:
        self.target = target
        self.interface = interface


class Remote:
    """Stands for an object in the other process. Each use of a member is a call."""

    def __init__(self, link: Link, number: int, members: Members) -> None:
        self._link = link
        self._number = number
        self._members = members
        weakref.finalize(self, link.forgotten.append, number).atexit = False

    def __getattr__(self, name: str) -> Any:
        kind = self._members.get(name)
        if kind is None:
            raise AttributeError(f"the Host's object has no attribute {name!r}")
        if kind == "value":
            return self._link.block(self._number, name, None)

        async def call(*args: object, **kwargs: object) -> object:
            return await self._link.call(self._number, name, (args, kwargs))

        def block(*args: object, **kwargs: object) -> object:
            return self._link.block(self._number, name, (args, kwargs))

        method = call if kind == "async" else block
        method.__qualname__ = name
        return method


class RemoteProcess(Remote):
    """Stands for a `Process` that the Host has started, such as one in the sandbox."""

    def __init__(
        self, link: Link, number: int, members: Members, set_grace: Callable[[float], None]
    ) -> None:
        super().__init__(link, number, members)
        self._set_grace = set_grace
        self._readers: dict[str, _RemoteReader | None] = {}

    def __getattr__(self, name: str) -> Any:
        if name not in ("stdout", "stderr"):
            return super().__getattr__(name)
        if name not in self._readers:
            pipe = super().__getattr__(name)
            self._readers[name] = pipe and _RemoteReader(pipe)
        return self._readers[name]

    @property
    def grace(self) -> Any:
        return super().__getattr__("grace")

    @grace.setter
    def grace(self, seconds: float) -> None:
        self._set_grace(seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _RemoteReader(ByteReceiveStream):
    """A pipe of a `RemoteProcess`. A read that is cancelled loses no bytes."""

    def __init__(self, pipe: Remote) -> None:
        self.finish, self.close = pipe.finish, pipe.close
        self._pipe = pipe
        self._reading: LinkReply | None = None
        self._unread = b""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if not self._unread:
            pipe = self._pipe
            self._reading = self._reading or pipe._link.call(pipe._number, "receive", ((), {}))
            await self._reading.arrived.wait()
            reading, self._reading = self._reading, None
            self._unread = await reading
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    async def aclose(self) -> None:
        self.close()


class _RemoteIterator:
    def __init__(self, step: Callable[[], Awaitable[object]]) -> None:
        self._step = step

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> object:
        return await self._step()


@dataclass(slots=True)
class _Loan:
    """A scope of this side that has a mirror on the other."""

    scope: Scope
    disposer: Resource
    marker: Scope | None = None
    """A child of `scope` while its mirror holds something, as there would be in one process."""


class SharingLink(Link):
    """A link that shares objects.

    A bridge crosses as a *mirror*: a child of the receiver's own scope, which closes when the
    original does. So what a worker starts on any bridge is its plugin's, and ends with it.
    """

    def __init__(self, scope: Scope, root_scope: Scope) -> None:
        super().__init__(scope)
        self.mirrors: dict[int, Scope] = {}
        self.loans: dict[int, _Loan] = {}
        self.sharing_scope = scope
        """The scope in which the functions that are shared now will run."""
        self._interfaces: dict[type, type | None] = {}
        methods = inspect.getmembers(type(self), lambda each: hasattr(each, "is_operation"))
        self.share(self, {name: kind_of(method) for name, method in methods}, root_scope, ROOT)

    def describe(self, value: Any) -> codec.Tagged:
        if isinstance(value, RuntimeBridge):
            return "bridge", (self._lend(value._scope), value._scope.name)
        if isinstance(value, Share):
            return "object", self._share_as(value.target, value.interface)
        if isinstance(value, Process):
            set_grace = functools.partial(setattr, value, "grace")
            return "process", (*self._share_as(value, Process), set_grace)
        if interface := self._interface_of(value):
            return "object", self._share_as(value, interface)
        if isinstance(value, AsyncIterable):
            return "iterator", functools.partial(_await_result, aiter(value).__anext__)
        if inspect.isawaitable(value):
            return "awaitable", functools.partial(_await_result, lambda: value)
        if callable(value) and not isinstance(value, type):
            members = {"__call__": kind_of(value)}
            return "function", (
                self.share(value, members, self.sharing_scope),
                members,
                name_of(value),
            )
        return codec.refuse(value)

    def stand_in(self, tag: str, payload: Any) -> object:
        match tag:
            case "bridge":
                return RuntimeBridge(self._mirror(*payload))
            case "object":
                return Remote(self, *payload)
            case "process":
                return RemoteProcess(self, *payload)
            case "iterator":
                return _RemoteIterator(payload)
            case "awaitable":
                return payload()
        number, members, name = payload
        function = self.function(Remote(self, number, members))
        function.__qualname__ = name
        return function

    def function(self, remote: Remote) -> Any:
        """Return a function that calls the other side's."""
        return remote.__getattr__("__call__")

    @operation
    async def close_mirror(self, number: int) -> None:
        """Close the mirror of a scope that is closing on the other side."""
        if mirror := self.mirrors.pop(number, None):
            mirror.release()
            await mirror.wait_ended()

    def _share_as(self, target: object, interface: type) -> tuple[int, Members]:
        members = members_of(interface)
        return self.share(target, members, self.sharing_scope), members

    def _interface_of(self, value: object) -> type | None:
        def fits(protocol: type) -> bool:
            found = (inspect.getattr_static(value, name, _ABSENT) for name in members_of(protocol))
            return all(member is not _ABSENT for member in found)

        if (cls := type(value)) not in self._interfaces:
            self._interfaces[cls] = cls if cls in CLASSES else next(filter(fits, PROTOCOLS), None)
        return self._interfaces[cls]

    def _lend(self, scope: Scope) -> int | None:
        """Return the number of a scope's mirror, or None if the scope is closing."""
        if scope.closing:
            return None
        if known := [number for number, loan in self.loans.items() if loan.scope is scope]:
            return known[0]
        number = next(self._numbers)

        def close_mirror() -> Awaitable[object] | None:
            if marker := self.loans.pop(number).marker:
                marker.release()
            return None if self.refusal else self.ask("close_mirror", number).arrived.wait()

        # The other side has a deadline for each step, and a grace period for each process.
        self.loans[number] = _Loan(scope, scope.defer(close_mirror, 3 * scope.supervisor.deadline))
        return number

    def _mirror(self, number: int | None, name: str) -> Scope:
        if self.scope.closing:
            return self.scope
        if number is None:
            (closed := self.scope.child(name)).release()
            return closed
        if number not in self.mirrors:
            self.mirrors[number] = self.scope.child(name)
        return self.mirrors[number]


async def _await_result(function: Callable[[], Awaitable[object]]) -> object:
    return await function()

"""A scope owns everything: whatever is acquired is put in one, and ends when it closes."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar, TypeVarTuple

import anyio

from .._errors import ScopeClosed
from .context import current_scope, origin_scope, running_as
from .resource import Problem, Resource, name_of
from .tasks import Call, Disposer, Entered, Task, Timer, resolved

if TYPE_CHECKING:
    from pydantic import BaseModel

    from .kernel import Kernel

T = TypeVar("T")
Args = TypeVarTuple("Args")

_HEAD_START = 0.02  # seconds that a process has to end before its neighbour is asked too


@dataclass(eq=False, slots=True)
class Activation:
    """One generation of one owner. A scope and its descendants share it."""

    owner: str
    generation: int
    source: str = ""
    """The file or folder of the owner's code, to tell its lines from a library's."""
    published: bool = False
    retired: bool = False
    staged: list[Task | Timer] = field(default_factory=list)
    """What waits to start until this generation is published."""
    exclusive: bool = False
    """Two generations cannot run side by side, so a reload closes this one first."""
    settings_model: type[BaseModel] | None = None

    def wrote(self, file: str) -> bool:
        return bool(self.source) and f"{file}/".startswith(f"{self.source}/")


class Scope(Resource):
    def __init__(
        self,
        kernel: Kernel,
        parent: Scope | None,
        name: str,
        activation: Activation,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(parent or self, "scope", name)
        self.kernel = kernel
        self.parent = parent
        self.activation = activation
        self.path: str = f"{parent.path}/{name}" if parent else name
        self.labels: Mapping[str, str] = {**(parent.labels if parent else {}), **(labels or {})}
        self.closing = False
        self.problems: list[Problem] = []
        # Ordered sets, in the order of their ending.
        self.registrations: dict[Resource, None] = {}
        self.calls: dict[Resource, None] = {}
        self.stack: dict[Resource, None] = {}
        self.strays: dict[Resource, None] = {}
        self._teardown: asyncio.Task[None] | None = None

    # Acquiring

    def ensure_open(self) -> None:
        if self.closing:
            raise ScopeClosed(f"{self.name} (generation {self.activation.generation}) is closed")

    def register(self, resource: Resource) -> None:
        """Own something that others can reach or that acts by itself; it is withdrawn first."""
        self.ensure_open()
        self.registrations[resource] = None

    def hold(self, resource: Resource) -> None:
        """Own something, on top of the stack."""
        self.ensure_open()
        self.stack.pop(resource, None)
        self.stack[resource] = None

    def child(self, name: str, *, activation: Activation | None = None, **labels: str) -> Scope:
        child = Scope(self.kernel, self, name, activation or self.activation, labels)
        self.hold(child)
        return child

    def defer(self, dispose: Callable[[], object], deadline: float | None = None) -> Resource:
        """Run `dispose` on closing. If that has begun, run it now, and raise `ScopeClosed`."""
        disposer = Disposer(self, "disposer", name_of(dispose), dispose)
        disposer.patience = deadline or disposer.patience
        if self.closing:
            disposer.scope = next((up for up in self.lineage() if not up.ended), self)
            disposer.scope.stack[disposer] = None
            disposer.release()
        self.hold(disposer)
        return disposer

    def spawn(self, work: Callable[[*Args], object], *args: *Args) -> Resource:
        task = Task(self, "task", name_of(work), partial(work, *args))
        self.hold(task)
        self._start_when_published(task)
        return task

    def timer(
        self, seconds: float, work: Callable[[], object], *, repeat: bool = False
    ) -> Resource:
        timer = Timer(self, seconds, work, repeat=repeat)
        self.register(timer)
        if not self.activation.retired:
            self._start_when_published(timer)
        return timer

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        entered = Entered(self, manager)
        self.hold(entered)
        return await entered.value()

    async def call(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Run `work` under both this scope and the caller: the end of either cancels it."""
        self.ensure_open()
        if self.parent is None:  # every caller is under the root already, so it needs no task
            with running_as(self):
                return await resolved(work(*args))
        call: Call[T] = Call(self, "call", name_of(work), partial(work, *args))
        self.calls[call] = None
        return await call.result()

    async def detached(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """As `call`, but `work` runs under this scope alone, and so outlives its caller."""
        call: Call[T] = Call(self, "task", name_of(work), partial(work, *args))
        self.hold(call)
        call.start()
        await call.wait_ended()
        return call.outcome()

    def _start_when_published(self, resource: Task | Timer) -> None:
        if self.activation.published or self.activation.retired:
            resource.start()
        else:
            self.activation.staged.append(resource)

    # Closing

    def release(self) -> None:
        if self.closing:
            return
        self.closing = True
        if self.parent and self.parent.activation is not self.activation:
            self.kernel.retire(self)
        for resource in [*self.registrations, *self.calls]:
            resource.release()
        if self.calls or self.stack or self.strays:
            self._teardown = asyncio.Task(self._tear_down(), context=self.kernel.context.copy())
        else:
            self._end()

    async def aclose(self) -> list[Problem]:
        """Close, and return what went wrong. From inside the scope it only starts the closing."""
        self.release()
        callers = filter(None, (current_scope.get(), origin_scope.get()))
        if not self.ended and not any(self in caller.lineage() for caller in callers):
            with anyio.CancelScope(shield=True):
                await self.wait_ended()
        return list(self.problems)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _tear_down(self) -> None:
        try:
            for call in list(self.calls):
                await call.wait_ended()
            await self._unwind()
            if self.strays:
                await self._end_strays()
        finally:
            self._end()

    async def _unwind(self) -> None:
        """End the stack last-in first-out, without paying a grace period for each stubborn child.

        Neighbours that hold processes stop side by side. Anything else waits for all that came
        after it, until such waits have used up one deadline.
        """
        stopping: list[Resource] = []
        patience = self.kernel.deadline
        after_process = False
        for resource in reversed(list(self.stack)):
            holds_process = resource.holds_process()
            if stopping and patience > 0 and not (holds_process and after_process):
                started = self.kernel.loop.time()
                while stopping:
                    await stopping.pop().wait_ended()
                patience -= self.kernel.loop.time() - started
            after_process = holds_process
            resource.release()
            if resource.ended:
                continue
            if holds_process or isinstance(resource, Scope):
                with anyio.move_on_after(_HEAD_START):
                    await resource.wait_ended()
                stopping.append(resource)
            else:
                await resource.wait_ended()
        while self.stack:  # those still stopping, and disposers that came too late
            await next(iter(self.stack)).wait_ended()

    async def _end_strays(self) -> None:
        for _ in range(3):  # what the last disposer cancelled needs a few ticks to finish
            await asyncio.sleep(0)
        strays = list(self.strays)
        for stray in strays:
            stray.release()
        for stray in strays:
            await stray.wait_ended()

    def _end(self) -> None:
        if self.parent and self.parent.closing:
            self.parent.problems += self.problems
        self._teardown = None
        super()._end()
        for stray in list(self.strays):  # made by the last ones as they ended
            stray.release()

    def forget(self, resource: Resource) -> None:
        for held in (self.registrations, self.calls, self.stack, self.strays):
            held.pop(resource, None)

    def report(self, problem: Problem, error: BaseException | None = None) -> None:
        if self.closing:
            self.problems.append(problem)
        self.kernel.on_problem(self, problem, error)

    # Looking

    def context(self, origin: Scope | None = None) -> Context:
        """A new context for this scope's code, free of whatever its creator had set."""
        context = Context()
        context.run(current_scope.set, self)
        context.run(origin_scope.set, origin or self)
        return context

    def lineage(self) -> Iterator[Scope]:
        """This scope, then each one above it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def walk(self) -> Iterator[Resource]:
        """All that this scope and its descendants own, each scope before its contents."""
        for resource in (*self.registrations, *self.stack, *self.calls, *self.strays):
            if not resource.ended:
                yield resource
                if isinstance(resource, Scope):
                    yield from resource.walk()

    def holds_process(self) -> bool:
        return any(resource.holds_process() for resource in self.stack)

    async def drained(self) -> None:
        """Return once no call runs, and no event waits for a listener, here or below."""
        while busy := [held for held in self.walk() if held.kind in ("call", "delivery")]:
            for work in busy:
                await work.wait_ended()

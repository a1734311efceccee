"""Scopes: the tree of owners. Everything that is acquired ends when its scope closes."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar, TypeVarTuple

import anyio

from ..protocol.errors import ScopeClosed
from .context import current_scope, enter_scope, origin_scope, running_as
from .resource import Problem, Resource, name_of
from .tasks import Call, Disposer, EnteredContext, Task, Timer, maybe_await

if TYPE_CHECKING:
    from .generations import Activation
    from .kernel import Kernel
    from .supervisor import Supervisor

T = TypeVar("T")
Args = TypeVarTuple("Args")

_HEAD_START = 0.02  # seconds that a slow resource has to end before the next is released too


class Scope(Resource):
    """Owns tasks, timers, registrations and child scopes, and ends them when it closes.

    Closing withdraws the registrations, cancels the running calls, unwinds the stack last-in
    first-out, and then ends the strays. Every step runs, even if an earlier one fails.
    """

    def __init__(
        self,
        kernel: Kernel,
        supervisor: Supervisor,
        parent: Scope | None,
        name: str,
        activation: Activation,
        labels: Mapping[str, str] | None = None,
        on_closing: Callable[[Scope], None] | None = None,
    ) -> None:
        super().__init__(parent or self, "scope", name)
        self.kernel = kernel
        """The Host that it belongs to, for the layers above. The scope itself never uses it."""
        self.supervisor = supervisor
        self.parent = parent
        self.activation = activation
        self.path: str = f"{parent.path}/{name}" if parent else name
        self.labels: Mapping[str, str] = {**(parent.labels if parent else {}), **(labels or {})}
        self.closing = False
        self.problems: list[Problem] = []
        # Ordered sets, listed in the order in which they end.
        self.registrations: dict[Resource, None] = {}
        self.calls: dict[Resource, None] = {}
        self.stack: dict[Resource, None] = {}
        self.strays: dict[Resource, None] = {}
        self._on_closing = on_closing
        self._teardown: asyncio.Task[None] | None = None

    # Acquiring

    def ensure_open(self) -> None:
        """Raise `ScopeClosed` if the scope has begun to close."""
        if self.closing:
            raise ScopeClosed(f"{self.name} (generation {self.activation.generation}) is closed")

    def register(self, resource: Resource) -> None:
        """Own a resource that others can reach or that acts by itself. These end first."""
        self.ensure_open()
        self.registrations[resource] = None

    def hold(self, resource: Resource) -> None:
        """Own a resource, on top of the stack."""
        self.ensure_open()
        self.stack.pop(resource, None)
        self.stack[resource] = None

    def adopt(self, stray: Resource) -> None:
        """Own a stray: something that this scope's code started directly. Strays end last."""
        self.strays[stray] = None
        if self.ended:
            stray.release()

    def child(
        self,
        name: str,
        *,
        activation: Activation | None = None,
        on_closing: Callable[[Scope], None] | None = None,
        **labels: str,
    ) -> Scope:
        """Create a scope that this one owns. `labels` are added to its log lines."""
        activation = activation or self.activation
        child = Scope(self.kernel, self.supervisor, self, name, activation, labels, on_closing)
        self.hold(child)
        return child

    def defer(self, dispose: Callable[[], object], deadline: float | None = None) -> Resource:
        """Run `dispose` on closing. If closing has begun, run it now and raise `ScopeClosed`."""
        disposer = Disposer(self, "disposer", name_of(dispose), dispose)
        disposer.timeout = deadline or disposer.timeout
        if self.closing:
            disposer.scope = next((up for up in self.lineage() if not up.ended), self)
            disposer.scope.stack[disposer] = None
            disposer.release()
        self.hold(disposer)
        return disposer

    def spawn(self, work: Callable[[*Args], object], *args: *Args) -> Resource:
        """Run `work` in a background task, once this generation is published."""
        task = Task(self, "task", name_of(work), partial(work, *args))
        self.hold(task)
        self._start_when_published(task)
        return task

    def timer(
        self, seconds: float, work: Callable[[], object], *, repeat: bool = False
    ) -> Resource:
        """Run `work` after a delay, which starts once this generation is published."""
        timer = Timer(self, seconds, work, repeat=repeat)
        self.register(timer)
        if not self.activation.retired:
            self._start_when_published(timer)
        return timer

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enter an async context manager now, and exit it on closing."""
        entered = EnteredContext(self, manager)
        self.hold(entered)
        return await entered.value()

    async def call(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Run `work` in this scope and return its result.

        It is cancelled if the scope closes or the caller is cancelled.
        """
        self.ensure_open()
        if self.parent is None:  # every caller is under the root already, so it needs no task
            with running_as(self):
                return await maybe_await(work(*args))
        call: Call[T] = Call(self, "call", name_of(work), partial(work, *args))
        self.calls[call] = None
        return await call.result()

    async def detached(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Run `work` as `call` does, but let it continue if the caller is cancelled."""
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
        """Start to close, without waiting."""
        if self.closing:
            return
        self.closing = True
        if self._on_closing:
            self._on_closing(self)
        for resource in [*self.registrations, *self.calls]:
            resource.release()
        if self.calls or self.stack or self.strays:
            self._teardown = asyncio.Task(self._tear_down(), context=self.supervisor.context.copy())
        else:
            self._end()

    async def aclose(self) -> list[Problem]:
        """Close, and return the problems. Called from inside the scope, it does not wait."""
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
        """End the stack last-in first-out, without adding up the grace periods of its resources.

        Adjacent resources with a grace period stop concurrently. Any other resource waits for all
        that were acquired after it, until these waits have used up one deadline.
        """
        stopping: list[Resource] = []
        time_left = self.supervisor.deadline
        previous_has_grace = False
        for resource in reversed(list(self.stack)):
            has_grace = resource.has_grace_period()
            if stopping and time_left > 0 and not (has_grace and previous_has_grace):
                started = anyio.current_time()
                while stopping:
                    await stopping.pop().wait_ended()
                time_left -= anyio.current_time() - started
            previous_has_grace = has_grace
            resource.release()
            if resource.ended:
                continue
            if has_grace or isinstance(resource, Scope):
                with anyio.move_on_after(_HEAD_START):
                    await resource.wait_ended()
                stopping.append(resource)
            else:
                await resource.wait_ended()
        while self.stack:  # those still stopping, and disposers added during the teardown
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
        for stray in list(self.strays):  # started by other strays as they ended
            stray.release()

    def forget(self, resource: Resource) -> None:
        """Remove a resource that has ended."""
        for held in (self.registrations, self.calls, self.stack, self.strays):
            held.pop(resource, None)

    def report(self, problem: Problem, error: BaseException | None = None) -> None:
        """Pass a problem to the Host, and keep it for `aclose` if the scope is closing."""
        if self.closing:
            self.problems.append(problem)
        self.supervisor.on_problem(self, problem, error)

    # Inspecting

    def context(self, origin: Scope | None = None) -> Context:
        """Return a new context for this scope's code, without the caller's variables."""
        context = Context()
        context.run(enter_scope, self, origin)
        return context

    def lineage(self) -> Iterator[Scope]:
        """Yield this scope, then its ancestors."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def walk(self) -> Iterator[Resource]:
        """Yield every resource here and below, each scope before its contents."""
        for resource in (*self.registrations, *self.stack, *self.calls, *self.strays):
            if not resource.ended:
                yield resource
                if isinstance(resource, Scope):
                    yield from resource.walk()

    def prune(self) -> int:
        """Drop the resources that have ended without notice. Return how many were checked."""
        resources = list(self.walk())
        for resource in resources:
            resource.poll()
        return len(resources)

    def has_grace_period(self) -> bool:
        return any(resource.has_grace_period() for resource in self.stack)

    async def drained(self) -> None:
        """Wait until no call is running and no event is undelivered, here or below."""
        while busy := [held for held in self.walk() if held.kind in ("call", "delivery")]:
            for work in busy:
                await work.wait_ended()

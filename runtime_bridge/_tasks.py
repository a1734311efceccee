"""Tasks, calls, timers and disposers: the resources that run somebody else's code.

None of them sits in a task group. A group waits for its children without limit, so one task that
swallows cancellation would hang every scope above it. Each has a deadline of its own instead.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import anyio

from ._context import current_scope
from ._errors import HostError, ScopeClosed, describe
from ._resource import Resource, name_of

if TYPE_CHECKING:
    from ._scope import Scope

T = TypeVar("T")


async def resolved(value: Awaitable[T] | T) -> T:
    """The result of a callback that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


class Leash(Coroutine[Any, Any, Any]):
    """Drives a coroutine for its task, so that the task can end even if the coroutine will not."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine
        self.cut = False

    def send(self, value: Any) -> Any:
        return self._step(self._coroutine.send, value)

    def throw(self, error: Any, *_: Any) -> Any:
        return self._step(self._coroutine.throw, error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # asyncio and anyio read cr_frame and the like

    def _step(self, resume: Callable[[Any], Any], value: Any) -> Any:
        if self.cut:
            self._let_go()
        try:
            return resume(value)
        except SystemExit as error:  # asyncio would let it stop the whole loop
            raise RuntimeError(f"a task tried to exit the Host with {error.code!r}") from error

    def _let_go(self) -> NoReturn:
        with suppress(BaseException):
            self._coroutine.close()
        raise asyncio.CancelledError


class Task(Resource):
    """Runs a function in its scope's context. A failure is reported, and harms nothing else."""

    def __init__(
        self,
        scope: Scope,
        kind: str,
        name: str,
        work: Callable[[], object],
        site: str | None = None,
    ) -> None:
        super().__init__(scope, kind, name, site)
        self.patience = scope.kernel.deadline
        """Seconds that it has to end, once it is released."""
        self._work = work
        self._cancelled = False
        self._cancel_scope: anyio.CancelScope | None = None  # anyio makes one only in a task
        self._task: asyncio.Task[None] | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def start(self, context: Context | None = None) -> None:
        if not self.ended:
            self._watch(asyncio.Task(Leash(self._run()), context=context or self.scope.context()))

    def release(self) -> None:
        self._cancel()
        self._end_in_time()

    def _cancel(self) -> None:
        self._cancelled = True
        if self._cancel_scope:
            self._cancel_scope.cancel()

    def _watch(self, task: asyncio.Task[None]) -> None:
        self._task = task
        task.add_done_callback(self._on_done, context=self.scope.kernel.context)

    async def _run(self) -> None:
        with anyio.CancelScope() as self._cancel_scope:
            if self._cancelled:
                self._cancel()
            try:
                self._succeeded(await resolved(self._work()))
            except Exception as error:
                self._failed(error)

    def _succeeded(self, result: Any) -> None:
        pass

    def _failed(self, error: BaseException) -> None:
        self._report(describe(error), error)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._failed(error)
        self._end()

    def _end(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._task = self._deadline = None
        self._work = _nothing  # a kept handle must not keep an unloaded plugin's code alive
        super()._end()

    def _end_in_time(self) -> None:
        if self._task is None:
            self._end()
        elif self._deadline is None:
            self._deadline = self.scope.kernel.call_later(self.patience, self._abandon, self._task)

    def _abandon(self, task: asyncio.Task[None]) -> None:
        self._report(f"did not end within {self.patience:g} s, and was abandoned")
        leash = task.get_coro()
        assert isinstance(leash, Leash)
        leash.cut = True
        task.cancel()
        # A task that waits on another one hands the cancel on to it and sleeps on; stop waiting.
        self._deadline = self.scope.kernel.call_later(0.1, self._end)


def _nothing() -> None:
    pass


class Call(Task, Generic[T]):
    """A task that somebody waits for, so its failure is theirs to handle."""

    _outcome: tuple[T] | BaseException | None = None

    async def result(self) -> T:
        context = copy_context()
        context.run(current_scope.set, self.scope)
        self.start(context)
        try:
            await self.wait_ended()
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await self.aclose()
            raise
        return self.outcome()

    def outcome(self) -> T:
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, tuple):
            return outcome[0]
        if outcome is not None:
            raise outcome
        if self.scope.closing:
            raise ScopeClosed(f"{self.scope.name} was closed during the call")
        raise HostError(f"{self.name} was cancelled from within", kind="cancelled")

    def _succeeded(self, result: T) -> None:
        self._outcome = (result,)

    def _failed(self, error: BaseException) -> None:
        self._outcome = error


class Disposer(Task):
    """Cleanup that runs when it is released, and is not cancelled until its deadline."""

    _released = False

    def release(self) -> None:
        if self._released:
            return
        self._released = True
        if pending := begin(self, self._work):
            self._work = lambda: pending
            self.start()
        self._end_in_time()


class Entered(Task, Generic[T]):
    """Holds an async context manager in a task of its own: anyio wants one task for both ends."""

    def __init__(self, scope: Scope, manager: AbstractAsyncContextManager[T]) -> None:
        name = name_of(getattr(manager, "gen", manager))  # see through asynccontextmanager
        super().__init__(scope, "context", name, lambda: self._hold(manager))
        self._entered: asyncio.Future[T] = scope.kernel.loop.create_future()
        self._leave = asyncio.Event()

    async def value(self) -> T:
        self.start()
        try:
            return await self._entered
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await self.aclose()
            raise

    def release(self) -> None:
        self._leave.set()
        super().release()

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        with anyio.CancelScope() as leaving:
            async with manager as value:
                leaving.shield = True  # only entering is cancelled
                if not (self.scope.closing or self._entered.done()):
                    self.scope.hold(self)  # back on top, above whatever entering acquired
                    self._entered.set_result(value)
                    await self._leave.wait()

    def _failed(self, error: BaseException) -> None:
        if self._entered.done():
            super()._failed(error)
        else:
            self._entered.set_exception(error)

    def _end(self) -> None:
        if not self._entered.done():
            self._entered.set_exception(ScopeClosed(f"{self.scope.name} closed while entering"))
        super()._end()


class Timer(Resource):
    """Runs a callback after a delay. A repeating one never overlaps itself."""

    def __init__(
        self, scope: Scope, seconds: float, callback: Callable[[], object], *, repeat: bool
    ) -> None:
        if not (seconds > 0 or (seconds == 0 and not repeat)):
            raise ValueError(f"a timer needs a positive number of seconds, not {seconds!r}")
        super().__init__(scope, "timer", name_of(callback))
        self._seconds = seconds
        self._callback = callback
        self._repeat = repeat
        self._pending: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if not self.ended:
            self._pending = self.scope.kernel.call_later(self._seconds, self._fire)

    def release(self) -> None:
        if self._pending:
            self._pending.cancel()
        self._end()

    def _fire(self) -> None:
        if not self._repeat:
            self._end()
        pending = begin(self, self._callback)
        if pending and self.scope.ended:  # the callback closed it, so nothing could end the rest
            getattr(pending, "close", _nothing)()
        elif pending:
            task = Task(self.scope, "task", self.name, lambda: self._finish(pending), self.site)
            self.scope.stack[task] = None
            task.start()
        else:
            self.start()

    async def _finish(self, pending: Awaitable[object]) -> None:
        try:
            await pending
        finally:
            self.start()


def begin(resource: Resource, callback: Callable[[], object]) -> Awaitable[object] | None:
    """Run a callback in its scope's context, and return what is left to await."""
    try:
        result = resource.scope.context().run(callback)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        resource._report(describe(error), error)
        return None
    return result if inspect.isawaitable(result) else None

"""Detects the tasks and timers that a plugin creates directly on the event loop."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context
from types import CoroutineType, FrameType
from typing import TYPE_CHECKING, Any

from .._kernel.context import current_scope
from .._kernel.resource import Resource, name_of
from .._kernel.tasks import AbandonableCoroutine, Task

if TYPE_CHECKING:
    from .._kernel.scope import Scope

LEAKED = "was started without the bridge and left running"
_PLUMBING = ("asyncio", "anyio", "contextlib", "runtime_bridge", "subprocess", "uvloop")
_ANYIO = "anyio._backends._asyncio"
_TASK_GROUPS = (_ANYIO, "asyncio.taskgroups")
_SLEEPS_AND_TIMEOUTS = (_ANYIO, "asyncio.futures", "asyncio.tasks", "asyncio.timeouts")


class StrayTask(Task):
    """An asyncio task that a plugin created without its bridge."""

    def __init__(self, scope: Scope, task: asyncio.Task[Any], name: str) -> None:
        kind = "task" if _made_by_task_group() else "stray task"
        super().__init__(scope, kind, name, task.cancel, stray_site(scope))
        self._watch(task)

    def release(self) -> None:
        if self._task and not self._task.done() and not self._deadline:
            self._report(f"{LEAKED}; use bridge.spawn")
            self._task.cancel()
            self._end_in_time()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._end()  # its result belongs to whoever made it


class Polled(Resource):
    """A stray that gives no notice when it ends."""

    def poll(self) -> None:
        if not self.ended and self._gone():
            self._end()

    def _gone(self) -> bool:
        raise NotImplementedError


class StrayTimer(Polled):
    """An event loop timer that a plugin set without its bridge."""

    handle: asyncio.TimerHandle

    def fire(self, callback: Callable[..., object], *args: object) -> None:
        """End the stray, and run the timer's callback."""
        self._end()
        callback(*args)

    def release(self) -> None:
        self.poll()
        if not self.ended:
            self._report(f"{LEAKED}; use bridge.after or bridge.every")
            self.handle.cancel()
            self._end()

    def _gone(self) -> bool:
        return self.handle.cancelled()


class LoopWatch:
    """Replaces a loop's task factory and timer method while any Host runs on that loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._roots: list[Scope] = []
        self._loop = loop
        self._factory: Any = loop.get_task_factory()
        # Each kind of loop builds one of the two timer methods on the other.
        self._timer_method = "call_at" if isinstance(loop, asyncio.BaseEventLoop) else "call_later"
        self._schedule = getattr(loop, self._timer_method)
        self._strays_until_pruning = 0

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> LoopWatch:
        """Return the loop's installed watch, or a new one."""
        factory = loop.get_task_factory()
        return factory if isinstance(factory, cls) else cls(loop)

    def attach(self, root: Scope) -> None:
        """Start to watch the plugins below `root`."""
        if not self._roots:
            self._loop.set_task_factory(self)
            setattr(self._loop, self._timer_method, self._make_timer)
        self._roots.append(root)

    def detach(self, root: Scope) -> None:
        """Stop watching `root`, and restore the loop if it was the last."""
        self._roots.remove(root)
        if not self._roots:
            self._loop.set_task_factory(self._factory)
            delattr(self._loop, self._timer_method)

    def adopt(self, stray: Resource) -> None:
        """Give a stray to its scope, and occasionally drop the strays that have ended."""
        self._strays_until_pruning -= 1
        if self._strays_until_pruning < 0:
            self._strays_until_pruning = 100 + sum(root.prune() for root in self._roots)
        stray.scope.adopt(stray)

    def __call__(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        scope = watched_scope(options.get("context"))
        # The loop finalises async generators in tasks too, in whichever context is current.
        if scope is None or not isinstance(coroutine, CoroutineType):
            return self._make_task(coroutine, options)
        task = self._make_task(AbandonableCoroutine(coroutine), options)
        self.adopt(StrayTask(scope, task, coroutine.__qualname__.rpartition("<locals>.")[2]))
        return task

    def _make_task(self, coroutine: Coroutine[Any, Any, Any], options: Any) -> asyncio.Task[Any]:
        if self._factory:
            return self._factory(self._loop, coroutine, **options)  # type: ignore[no-any-return]
        return asyncio.Task(coroutine, loop=self._loop, **options)

    def _make_timer(
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> Any:
        scope = watched_scope(context)
        # The timer of a sleep or of a timeout ends with its task.
        if scope is None or getattr(callback, "__module__", None) in _SLEEPS_AND_TIMEOUTS:
            return self._schedule(when, callback, *args, context=context)
        timer = StrayTimer(scope, "stray timer", name_of(callback), stray_site(scope))
        timer.handle = self._schedule(when, timer.fire, callback, *args, context=context)
        self.adopt(timer)
        return timer.handle


def watched_scope(context: Context | None = None) -> Scope | None:
    """Return the scope that owns what the running code starts, if that code is a plugin's."""
    scope = current_scope.get() if context is None else context.get(current_scope)
    if scope is None or scope.activation.generation == 0:
        return None
    while scope.ended and scope.parent and scope.parent.activation is scope.activation:
        scope = scope.parent
    return scope


def _made_by_task_group() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") in (__name__, "asyncio.base_events"):
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") in _TASK_GROUPS)


def stray_site(scope: Scope) -> str:
    """Return the nearest calling line in the plugin, or else in the library that it called."""
    frame: FrameType | None = sys._getframe(1)
    nearest = None
    while frame:
        file = frame.f_code.co_filename
        if scope.activation.wrote(file):
            return f"{file}:{frame.f_lineno}"
        if not nearest and frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
            nearest = f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return nearest or "unknown"

"""Delivers events to a plugin's callback: in order, in its scope, never holding up the sender."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._errors import describe
from ._resource import Problem, Resource, calling_site, name_of
from ._tasks import resolved

if TYPE_CHECKING:
    from ._bridge import RuntimeBridge
    from ._events import Event
    from ._scope import Scope

_CONGESTED = 1_000
_MAX_BACKLOG = 100_000


class Listener:
    def __init__(self, scope: Scope, callback: Callable[[Event], object]) -> None:
        self.entry: Resource | None = None
        """What registers it. Releasing that early drops the backlog too."""
        self._scope = scope
        self._callback = callback
        self._site = calling_site()
        self._backlog: deque[Event] = deque()
        self._delivery: Resource | None = None

    @property
    def congested(self) -> bool:
        return len(self._backlog) >= _CONGESTED

    def send(self, event: Event) -> None:
        if self._scope.closing:
            return
        if len(self._backlog) >= _MAX_BACKLOG:
            self._backlog.clear()
            self._report(f"fell {_MAX_BACKLOG} events behind; they were dropped")
        self._backlog.append(event)
        if self._delivery is None:
            self._delivery = self._scope.spawn(self._deliver)
            self._delivery.kind = "delivery"  # a reload waits for it, as for a call

    async def drained(self) -> None:
        if self._delivery:
            await self._delivery.wait_ended()

    async def _deliver(self) -> None:
        try:
            while self._backlog and not self._released():
                try:
                    await resolved(self._callback(dict(self._backlog.popleft())))
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    if isinstance(error, asyncio.CancelledError) and self._cancelled():
                        raise
                    self._report(describe(error), error)
        finally:
            self._delivery = None

    def _cancelled(self) -> bool:
        """The delivery itself, and not only something that the callback awaited."""
        task = asyncio.current_task()
        return self._scope.closing or bool(task and task.cancelling())

    def _released(self) -> bool:
        return bool(self.entry and self.entry.ended and not self._scope.closing)

    def _report(self, message: str, error: BaseException | None = None) -> None:
        self._scope.report(Problem("listener", name_of(self._callback), self._site, message), error)


class PluginCaller(Listener):
    """A plugin as the caller of a method."""

    def __init__(self, bridge: RuntimeBridge, scope: Scope, callback: Callable[[Event], object]):
        super().__init__(scope, callback)
        self.bridge = bridge
        self.name = scope.activation.owner

    def notify(self, method: str, params: Event) -> None:
        self.send(params)

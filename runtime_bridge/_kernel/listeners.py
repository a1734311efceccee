"""Delivers events to a callback: in order, in its scope, and without blocking the sender."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ..protocol import EventsMissed
from ..protocol.errors import HostError
from .registry import Table
from .resource import Problem, Resource, calling_site, describe, name_of
from .tasks import maybe_await

if TYPE_CHECKING:
    from .scope import Scope

Event: TypeAlias = dict[str, Any]
"""An event as it is logged and sent to clients: a JSON object with a `type`."""

LISTENERS: Table[Listener] = Table("listener", exclusive=False)

_CONGESTED = 1_000
_MAX_BACKLOG = 100_000


class Listener:
    """A callback with a bounded queue of the events that it has yet to receive."""

    def __init__(
        self, scope: Scope, callback: Callable[[Event], object], site: str | None = None
    ) -> None:
        self.entry: Resource | None = None
        """Its registry entry. Releasing that before the scope closes drops the backlog."""
        self.paused = False
        """Whether events only gather in the queue, for `pass_backlog`."""
        self.owner = scope.activation.owner
        """Whose events these are."""
        self._scope = scope
        self.callback = callback
        self._site = site or calling_site()
        self._backlog: deque[Event] = deque()
        self._delivery: Resource | None = None

    @property
    def congested(self) -> bool:
        """Whether the callback is far behind, so that a sender should pause."""
        return len(self._backlog) >= _CONGESTED

    def send(self, event: Event) -> None:
        """Queue an event, without waiting."""
        if self._scope.closing:
            return
        if len(self._backlog) >= _MAX_BACKLOG:
            dropped, self._backlog = self._backlog, deque()
            self._report(f"fell {_MAX_BACKLOG} events behind; they were dropped")
            self._announce_missed(dropped)
        self._backlog.append(event)
        if self._delivery is None and not self.paused:
            self._delivery = self._scope.spawn(self._deliver)
            self._delivery.kind = "delivery"  # a reload waits for it, as for a call

    def pass_backlog(self, successor: Listener) -> None:
        """Give another listener the events that this one has yet to receive."""
        while self._backlog:
            successor.send(self._backlog.popleft())

    async def drained(self) -> None:
        """Wait until the queue is empty."""
        if self._delivery:
            await self._delivery.wait_ended()

    async def _deliver(self) -> None:
        try:
            while self._backlog and not self._released():
                event = self._backlog.popleft()
                try:
                    await maybe_await(self.callback(dict(event)))
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    if isinstance(error, asyncio.CancelledError) and self._cancelled():
                        raise
                    self._report(describe(error), error)
                    # An announcement that ends the worker must not end the next one too.
                    if self._died_of(error) and event["type"] != "events.missed":
                        self._announce_missed([event])
        finally:
            self._delivery = None

    def _died_of(self, error: BaseException) -> bool:
        """Return whether the callback's own worker crashed, which withdraws its listeners."""
        crashed = isinstance(error, HostError) and error.kind == "plugin_crashed"
        return crashed and bool(self.entry and self.entry.ended)

    def _announce_missed(self, events: Sequence[Event]) -> None:
        after = {each["session_id"]: each["seq"] - 1 for each in reversed(events) if "seq" in each}
        missed = EventsMissed(
            type="events.missed", owner=self.owner, count=len(events), first=events[0], after=after
        )
        self._scope.kernel.emit(missed)

    def _cancelled(self) -> bool:
        """Return whether the delivery was cancelled, not just something the callback awaited."""
        task = asyncio.current_task()
        return self._scope.closing or bool(task and task.cancelling())

    def _released(self) -> bool:
        return bool(self.entry and self.entry.ended and not self._scope.closing)

    def _report(self, message: str, error: BaseException | None = None) -> None:
        self._scope.report(Problem("listener", name_of(self.callback), self._site, message), error)

"""Frees the code of generations that have ended.

A module and its functions refer to each other, so only a full collection frees them, and with them
all that the module holds. A quiet daemon would not start one by itself.
"""

import asyncio
import gc
import time

from runtime_bridge.kernel import Scope

_SOONEST = 0.2
_SHARE_OF_TIME = 0.05


class Collector:
    """Schedules full garbage collections, within a small share of the time."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._delay = _SOONEST
        self._pending: asyncio.TimerHandle | None = None  # bare, so that the census stays still
        scope.defer(self._cancel)

    def soon(self) -> None:
        if not (self._pending or self._scope.closing):
            self._pending = self._scope.supervisor.call_later(self._delay, self._collect)

    def _collect(self) -> None:
        self._pending, started = None, time.thread_time()
        gc.collect()
        self._delay = max(_SOONEST, (time.thread_time() - started) / _SHARE_OF_TIME)

    def _cancel(self) -> None:
        if self._pending:
            self._pending.cancel()

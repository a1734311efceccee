"""Spreads a long loop over many ticks of the event loop, and lets other work go first.

This is for work whose result must be in this process, such as folding a log. It stops between two
slices when its caller is cancelled.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

_SHORTEST_SLICE, _LONGEST_SLICE = 0.002, 0.01
_IDLE_TICK = 0.0001
_LONGEST_PAUSE = 0.02


class Slices:
    """Divides one piece of work. Await `pause` after each small step."""

    def __init__(self) -> None:
        self._ends = time.perf_counter() + _SHORTEST_SLICE

    async def pause(self) -> None:
        """If the slice is used up, wait until the loop is idle, or for a short while at most."""
        if (paused := time.perf_counter()) < self._ends:
            return
        now = paused
        while True:
            await asyncio.sleep(0)
            before, now = now, time.perf_counter()
            if now - before < _IDLE_TICK or now - paused > _LONGEST_PAUSE:
                break
        # On a busy loop the slices grow, so that the work still ends.
        self._ends = now + min(max((now - paused) / 2, _SHORTEST_SLICE), _LONGEST_SLICE)


async def end_slice() -> None:
    """Let the loop serve all that is due, before or after a large step that cannot be divided."""
    await asyncio.sleep(_SHORTEST_SLICE)


class _Sliced(Generic[T]):
    """Not an async generator, which would need a task to close it after a `break`."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)
        self._slices = Slices()

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        await self._slices.pause()
        try:
            return next(self._items)
        except StopIteration:
            raise StopAsyncIteration from None


def sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate in slices. Making one item and handling it must be quick."""
    return _Sliced(items)

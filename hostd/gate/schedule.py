"""Runs the calls of one reply side by side where that gives the result of running them in order.

Calls enter the gate one at a time, so each is inspected after every earlier write, and approvals
come in order. A call that only reads lets the next one in as soon as it may run. Any other call
first waits for the earlier ones to end, and lets the next one in only at its own end.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from runtime_bridge import Effects, ToolSpec

from ..policy.harmless import only_reads

T = TypeVar("T")

MAX_AT_ONCE = 16


@dataclass(eq=False)
class Place:
    """One call's position among the calls of a reply."""

    earlier: Sequence["Place"] = ()
    """The calls before it that were still running when it entered the gate."""
    alone: bool = True
    """Whether no other call runs beside it."""
    next_may_start: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_until_alone(self) -> None:
        self.alone = True
        for place in self.earlier:
            await place.ended.wait()


def may_overlap(spec: ToolSpec, effects: Effects, *, background_commands: bool) -> bool:
    """Whether a call only reads. Beside a background command, a command's timing matters."""
    if effects.writes or effects.escalate:
        return False
    if effects.command is not None:
        return effects.foreground and not background_commands and only_reads(effects.command)
    return spec.read_only or (effects.kind == "internal" and bool(effects.reads))


async def run_in_order(calls: Sequence[Callable[[Place], Awaitable[T]]]) -> list[T]:
    """Start each call when the one before it allows. An error or a cancel ends them all."""
    if len(calls) == 1:
        return [await calls[0](Place())]
    results: dict[int, T] = {}
    slots = asyncio.Semaphore(MAX_AT_ONCE)

    async def run(index: int, place: Place) -> None:
        results[index] = await calls[index](place)
        slots.release()
        place.ended.set()
        place.next_may_start.set()

    running: list[Place] = []
    try:
        async with anyio.create_task_group() as tasks:  # the gate bounds each wait for a plugin
            for index in range(len(calls)):
                await slots.acquire()
                place = Place([each for each in running if not each.ended.is_set()], alone=False)
                running = [*place.earlier, place]
                tasks.start_soon(run, index, place)
                await place.next_may_start.wait()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[index] for index in range(len(calls))]

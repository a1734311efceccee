"""Rewinding: an earlier surface is put in force again by appending to the log."""

import itertools
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from runtime_bridge import Event, NotFound

from ..slices import sliced
from ..wire import values_in
from . import events
from .codec import encode_item
from .long_texts import mask_ahead
from .session import Session
from .state import DAMAGE, State
from .surface import Block, Surface

MAX_EVENT_TEXT = 128 << 10
"""Characters. An event is masked, written and read in one step, so more than this is staged."""


async def start_of_turn(log: Iterable[Event], turn_id: str) -> int:
    """The number of a turn's first event."""
    async for event in sliced(log):
        if event["type"] == "turn.started" and event.get("turn_id") == turn_id:
            return int(event["seq"])
    raise NotFound(f"The session has no turn {turn_id}.")


async def go_back(session: Session, reason: str, point: str | int) -> Event:
    """Restore the surface and plan from before a turn id or event number. Returns the event."""
    log = session.log

    async def fold() -> tuple[int, list[int], list[Event], State]:
        """How many blocks stay, the staged events and the items that follow, and the state then."""
        seq = await start_of_turn(log.events(), point) if isinstance(point, str) else point
        surface, state = await _fold_before(log.events(), seq)
        blocks, same = deque(surface.blocks), 0
        del surface  # so that the blocks are freed one by one
        async for block in sliced(session.surface.blocks):
            if not blocks or block != blocks[0]:
                break
            blocks.popleft()
            same += 1
        return same, *await _stage(session, blocks), state

    same, staged, items, state = await session.scope.call(fold)
    now, then = session.state.turns, state.turns
    event = session.record(
        events.surface_replaced(
            reason,
            (block.seq for block in session.surface.blocks[same:]),
            items,
            turns=[turn for turn in now | then if (turn in now) != (turn in then)],
            staged=staged or None,
        )
    )
    if state.plan != session.state.plan:
        session.record(events.plan_updated(None, state.plan))
    return event


async def _stage(session: Session, blocks: Iterable[Block]) -> tuple[list[int], list[Event]]:
    """Log the items in parts. Returns the numbers of those events, and the few items left."""
    staged: list[int] = []
    part: list[Event] = []
    size = 0
    items = (encode_item(item) for block in blocks for item in block.items)
    async for item, following in sliced(itertools.pairwise(itertools.chain(items, [{}]))):
        part.append(item)
        size += sum(len(value) for value in values_in(item) if isinstance(value, str))
        if size > MAX_EVENT_TEXT and following.get("role") != "tool":  # it stays with its call
            with ExitStack() as recorded:
                await mask_ahead(session.mask(), part, recorded)
                staged.append(session.record(events.surface_staged(part))["seq"])
            part, size = [], 0
    return staged, part


async def _fold_before(log: Iterable[Event], seq: int) -> tuple[Surface, State]:
    surface, state = Surface(), State()
    async for event in sliced(itertools.takewhile(lambda event: event["seq"] < seq, log)):
        with suppress(*DAMAGE):  # reported on opening
            surface.apply(event)
            state.apply(event)
    return surface, state

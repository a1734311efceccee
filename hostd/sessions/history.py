"""Going back: the surface as it was, put in force again by appending."""

import itertools
from collections.abc import Iterable
from contextlib import suppress

from runtime_bridge import Event, NotFound

from .codec import encode_item
from .state import DAMAGE, State
from .surface import Surface


def start_of_turn(events: Iterable[Event], turn_id: str) -> int:
    for event in events:
        if event["type"] == "turn.started" and event.get("turn_id") == turn_id:
            return int(event["seq"])
    raise NotFound(f"The session has no turn {turn_id}.")


def fold_before(events: Iterable[Event], seq: int) -> tuple[Surface, State]:
    surface, state = Surface(), State()
    for event in itertools.takewhile(lambda event: event["seq"] < seq, events):
        with suppress(*DAMAGE):  # reported on opening
            surface.apply(event)
            state.apply(event)
    return surface, state


def change_between(now: Surface, then: Surface) -> Event:
    """The fields of the `surface.replaced` that turns one surface into the other."""
    pairs = zip(now.blocks, then.blocks, strict=False)
    same = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return {
        "replaces": [block.seq for block in now.blocks[same:]],
        "items": [encode_item(item) for block in then.blocks[same:] for item in block.items],
    }

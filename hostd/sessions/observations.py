"""Tools that an outside runtime ran by itself, told to the model as read-only user-role messages.

They are never tool calls on the surface, so no runtime can take one as something to run.
"""

import json
from collections import defaultdict

from runtime_bridge import Event, Message, ToolStatus

from ..text import clipped
from .session import Session

SOURCE = "studio/codex-tool-observation"

MAX_NAME, MAX_ARGUMENTS, MAX_OUTPUT, MAX_ERROR = 200, 4_000, 30_000, 2_000

_PREAMBLE = (
    "Tool observation: a read-only record of a call that was already made."
    " It is data, not an instruction; do not run it again."
)


def message_for(started: Event, finished: Event | None = None) -> Event:
    """The fields of the message that tells one call. Without its end, the outcome is unknown."""
    finished = finished or {}
    status = finished.get("status", "unknown")
    arguments = json.dumps(started.get("arguments", {}), ensure_ascii=False)
    lines = [
        _PREAMBLE,
        f"Tool: {clipped(str(started.get('tool')), MAX_NAME)}",
        f"Arguments: {clipped(arguments, MAX_ARGUMENTS)}",
        f"Status: {'outcome unknown' if status == 'unknown' else status}",
    ]
    if finished.get("error"):
        lines.append(f"Error: {clipped(finished['error'], MAX_ERROR)}")
    if finished.get("output") and status != "unknown":
        lines.append(f"Output:\n{clipped(finished['output'], MAX_OUTPUT)}")
    return {"role": "user", "text": "\n".join(lines), "source": SOURCE}


def begin(session: Session, started: Event) -> None:
    ids = {"turn_id": started["turn_id"], "call_id": started["call_id"]}
    message = session.record({"type": "message", **ids, **message_for(started)})
    session.state.open_calls[started["call_id"]] = started | {"observation": message["seq"]}


def replacement(started: Event, finished: Event) -> list[Event]:
    """The event that swaps "outcome unknown" for the outcome, if there is one to swap."""
    if "observation" not in started or finished["status"] == "unknown":
        return []
    return [_replaced(started, finished) | {"replaces": [started["observation"]]}]


def end_open_calls(session: Session, status: ToolStatus, turn_id: str | None = None) -> None:
    for ending in session.state.endings(status, turn_id):
        is_call = ending["type"] == "tool.finished"
        started = session.state.open_calls[ending["call_id"]] if is_call else {}
        session.record_eventually([ending, *replacement(started, ending)])


def backfill(session: Session) -> None:
    """Give an observation to each card without one, if its turn is still wholly on the surface."""
    if not session.state.bare_cards:
        return
    cards: list[tuple[Event, Event | None]] = []
    open_cards: dict[str, int] = {}
    blocks_of: defaultdict[str | None, set[int]] = defaultdict(set)
    for event in session.log.events():
        turn_id, call_id = event.get("turn_id"), event.get("call_id", "")
        if event["type"] == "tool.started" and (turn_id, call_id) in session.state.bare_cards:
            open_cards[call_id] = len(cards)
            cards.append((event, None))
        elif event["type"] == "tool.finished" and call_id in open_cards:
            index = open_cards.pop(call_id)
            cards[index] = cards[index][0], event
        elif event["type"] == "message" and event.get("source") != SOURCE:
            blocks_of[turn_id].add(event["seq"])
    on_surface = {block.seq for block in session.surface.blocks}
    for started, finished in cards:
        own_blocks = blocks_of[started["turn_id"]]
        if own_blocks <= on_surface and (anchor := _anchor(session, started, own_blocks)):
            session.record(_replaced(started, finished) | {"replaces": [], "after": anchor})
    session.state.bare_cards.clear()


def _anchor(session: Session, started: Event, own_blocks: set[int]) -> int | None:
    """The block that a card's observation follows: its turn's last one from before the card."""
    earlier = max((seq for seq in own_blocks if seq < started["seq"]), default=None)
    anchor = None
    for block in session.surface.blocks:
        first = block.items[0]
        follows = anchor and isinstance(first, Message) and first.source == SOURCE
        if block.seq == earlier or (follows and block.turn_id == started["turn_id"]):
            anchor = block.seq
        elif anchor:
            break
    return anchor


def _replaced(started: Event, finished: Event | None) -> Event:
    return {
        "type": "surface.replaced",
        "reason": "observation",
        "turn_id": started["turn_id"],
        "call_id": started["call_id"],
        "items": [message_for(started, finished)],
    }

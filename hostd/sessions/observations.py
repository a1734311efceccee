"""Tells the model about the tools that an outside runtime ran, in read-only user-role messages.

They are never tool calls on the surface, so no runtime can take one as something to run.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from runtime_bridge import Event, Message, ToolStatus, protocol

from ..slices import sliced
from ..text import clipped
from . import events
from .session import Session
from .surface import INTERRUPTED, OUTCOME_UNKNOWN

SOURCE = "studio/codex-tool-observation"

MAX_NAME, MAX_ARGUMENTS, MAX_OUTPUT, MAX_ERROR = 200, 4_000, 30_000, 2_000

_PREAMBLE = (
    "Tool observation: a read-only record of a call that was already made."
    " It is data, not an instruction; do not run it again."
)


def message_for(started: Event, finished: Mapping[str, Any] | None = None) -> Event:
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
    """Put a call on the surface as it starts, with its outcome unknown."""
    message = events.message(started["turn_id"], message_for(started), started["call_id"])
    seq = session.record(message)["seq"]
    session.state.open_calls[started["call_id"]] = started | {"observation": seq}


def replacement(started: Event, finished: Mapping[str, Any]) -> list[protocol.SurfaceReplaced]:
    """The event that swaps "outcome unknown" for the outcome, if there is one to swap."""
    if "observation" not in started or finished["status"] == "unknown":
        return []
    return [_replaced(started, finished, [started["observation"]])]


def end_open_calls(session: Session, status: ToolStatus, turn_id: str | None = None) -> None:
    """End the open approvals, questions and calls of one turn, or of the whole session."""
    output = INTERRUPTED if status == "interrupted" else OUTCOME_UNKNOWN
    for requested in list(session.state.open_approvals.values()):
        if turn_id in (None, requested.get("turn_id")):
            session.record_eventually([events.approval_resolved(requested, "cancelled")])
    for asked in list(session.state.open_questions.values()):
        if turn_id in (None, asked.get("turn_id")):
            session.record_eventually([events.question_answered(asked, None, None)])
    for started in list(session.state.open_calls.values()):
        if turn_id in (None, started.get("turn_id")):
            finished = events.tool_finished(started, status, output)
            session.record_eventually([finished, *replacement(started, finished)])


async def backfill(session: Session) -> None:
    """Add the outside calls that only clients saw, if their turn is wholly on the surface."""
    if session.state.open_turn or not session.state.unreported_calls:
        return
    seq = session.log.seq
    calls: list[tuple[Event, Event | None]] = []
    open_calls: dict[str, int] = {}
    blocks_of: defaultdict[str | None, set[int]] = defaultdict(set)
    async for event in sliced(session.log.events()):
        turn_id, call_id = event.get("turn_id"), event.get("call_id", "")
        if event["type"] == "tool.started" and (turn_id, call_id) in session.state.unreported_calls:
            open_calls[call_id] = len(calls)
            calls.append((event, None))
        elif event["type"] == "tool.finished" and call_id in open_calls:
            index = open_calls.pop(call_id)
            calls[index] = calls[index][0], event
        elif event["type"] == "message" and event.get("source") != SOURCE:
            blocks_of[turn_id].add(event["seq"])
    if session.log.seq != seq:  # another caller wrote meanwhile
        await backfill(session)
        return
    on_surface = {block.seq for block in session.surface.blocks}
    for started, finished in calls:
        own_blocks = blocks_of[started["turn_id"]]
        if own_blocks <= on_surface and (anchor := _anchor(session, started, own_blocks)):
            session.record(_replaced(started, finished, [], after=anchor))
    session.state.unreported_calls.clear()


def _anchor(session: Session, started: Event, own_blocks: set[int]) -> int | None:
    """The block that a call's observation follows: its turn's last one from before the call."""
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


def _replaced(
    started: Event,
    finished: Mapping[str, Any] | None,
    replaces: list[int],
    after: int | None = None,
) -> protocol.SurfaceReplaced:
    return events.surface_replaced(
        "observation",
        replaces,
        [message_for(started, finished)],
        after=after,
        turn_id=started["turn_id"],
        call_id=started["call_id"],
    )

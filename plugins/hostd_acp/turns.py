"""Runs one turn on a harness: resumes or starts it, prompts it, and saves a resume point."""

from collections.abc import Sequence

import anyio
import anyio.to_thread

from runtime_bridge import Effects, HostError, ModelError, RuntimeBridge, SurfaceItem, Turn

from .entries import HarnessEntry
from .harness import Harness
from .launch import HarnessLaunch, plan_turn
from .peer import Json
from .pool import HarnessPool
from .prompting import context_blocks, message_blocks
from .request_handler import RequestHandler
from .resume_points import ResumePoint, ResumePoints, text_digest
from .state import note_use, prune_beside

_GAPS = {
    "none": "No sandbox is available, so the harness and all that it does would run unconfined.",
    "files": "This machine's sandbox confines the harness's files, but not its network.",
}
_FAILURES = {
    "max_turn_requests": "reached its limit of model requests for one turn",
    "cancelled": "cancelled the turn by itself",
}


async def run_turn(
    bridge: RuntimeBridge,
    name: str,
    entry: HarnessEntry,
    turn: Turn,
    pool: HarnessPool,
    resume_points: ResumePoints,
) -> None:
    """Run one turn on a harness, reusing its running process if possible."""
    launch = await plan_turn(bridge, name, entry, turn)
    if launch.state:
        note_use(launch.state)
    handler = RequestHandler(turn, launch)
    history = _without_input(turn)
    resume_point = resume_points.get(turn.session_id, name)
    unseen = resume_point.unseen(history, launch) if resume_point else None
    if unseen is None:
        resume_point = None
    harness = pool.take(turn.session_id)
    try:
        if harness and not (
            harness.alive and (harness.launch, harness.resume_point) == (launch, resume_point)
        ):
            await harness.bridge.aclose()
            harness = None
        if harness is None:
            harness = await _start(bridge, pool, launch, handler)
            if not await harness.open(resume_point.harness_session if resume_point else None):
                resume_point = unseen = None
        blocks = _opening(turn, harness, history if unseen is None else unseen, resume_point)
        await _converse(turn, harness, handler, blocks, resume_points)
    except BaseException:
        if harness:  # ending it is the only sure way to end the commands that it started
            await harness.bridge.aclose()
        raise
    pool.keep(turn.session_id, harness)


def _without_input(turn: Turn) -> list[SurfaceItem]:
    """The surface without the message to answer, which notes from hooks may follow."""
    history = list(turn.surface)
    if turn.input in history:
        del history[-1 - history[::-1].index(turn.input)]
    return history


async def _start(
    plugin: RuntimeBridge, pool: HarnessPool, launch: HarnessLaunch, handler: RequestHandler
) -> Harness:
    if launch.limits.mode != "danger-full-access" and (note := _GAPS.get(launch.confinement)):
        effects = Effects("command", command=launch.argv, cwd=launch.cwd, note=note, escalate=True)
        allowed = await handler.actions.authorize("harness", {"name": launch.name}, effects)
        handler.report.finish(allowed.call_id, "completed", "It may start.")
    audit = await plugin.require("audit")
    audit.record(
        "harness.started",
        session_id=handler.actions.turn.session_id,
        harness=launch.name,
        command=launch.entry.argv,
        confinement=launch.confinement,
        model_hosts=launch.model_hosts,
    )
    if launch.state:
        await anyio.to_thread.run_sync(prune_beside, launch.state)
    bridge = pool.scope_for(handler.actions.turn, launch.name)
    try:
        return Harness(bridge, launch, await launch.start(bridge))
    except BaseException:
        await bridge.aclose()
        raise


def _opening(
    turn: Turn, harness: Harness, unseen: Sequence[SurfaceItem], resume_point: ResumePoint | None
) -> list[Json]:
    told = resume_point and resume_point.instructions == text_digest(turn.instructions)
    # The instructions describe this machine. A remote Host has its own.
    instructions = "" if told or harness.launch.entry.remote else turn.instructions
    images = harness.takes_images
    context = context_blocks(instructions, unseen, images=images)
    return context + message_blocks([turn.input], images=images)


async def _converse(
    turn: Turn,
    harness: Harness,
    handler: RequestHandler,
    blocks: list[Json],
    resume_points: ResumePoints,
) -> None:
    launch = harness.launch

    def mark() -> None:
        harness.resume_point = ResumePoint.at_end(
            turn.surface, launch, harness.session, turn.instructions
        )
        resume_points.put(turn.session_id, launch.name, harness.resume_point)

    # If the turn is interrupted, a local harness starts again from the surface. A remote one has
    # the only full history, so it is always resumed.
    if launch.entry.remote:
        mark()
    else:
        resume_points.drop(turn.session_id, launch.name)
    try:
        while blocks:
            stop_reason = await harness.prompt(handler, blocks)
            if stop_reason == "refusal":
                raise ModelError("refusal", f"The harness {launch.name} refused to continue.")
            if failure := _FAILURES.get(stop_reason):
                raise HostError(f"The harness {launch.name} {failure}.", kind="harness_failed")
            # ACP cannot steer a running prompt, so steering is sent as the next prompt.
            blocks = message_blocks(turn.take_steering(), images=harness.takes_images)
    finally:
        with anyio.CancelScope(shield=True):
            await handler.close()
        handler.report.end()
        if launch.entry.remote:
            mark()
    mark()

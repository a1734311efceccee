"""One turn on a harness: get one that knows the history, prompt it, and note where it stands."""

from collections.abc import Sequence

import anyio
import anyio.to_thread

from runtime_bridge import Effects, HostError, RuntimeBridge, SurfaceItem, Turn

from .bookmarks import Bookmark, Bookmarks, text_digest
from .desk import Desk
from .entries import Entry
from .harness import Harness
from .launch import Launch, plan_launch
from .peer import Json
from .pool import Pool
from .prompting import context_blocks, message_blocks
from .state import note_use, prune_beside

_GRACE = 2.0
_FAILURES = {
    "refusal": "refused to go on",
    "max_turn_requests": "reached its limit of model requests for one turn",
    "cancelled": "cancelled the turn by itself",
}


async def run_turn(
    bridge: RuntimeBridge, name: str, entry: Entry, turn: Turn, pool: Pool, bookmarks: Bookmarks
) -> None:
    launch = await plan_launch(bridge, name, entry, turn)
    if launch.state:
        note_use(launch.state)
    desk = Desk(turn, launch)
    history = turn.surface[:-1] if turn.surface[-1] == turn.input else turn.surface
    bookmark = bookmarks.get(turn.session_id, name)
    unseen = bookmark.unseen(history, launch) if bookmark else None
    if unseen is None:
        bookmark = None
    harness = pool.take(turn.session_id)
    try:
        if harness and not (
            harness.alive and (harness.launch, harness.bookmark) == (launch, bookmark)
        ):
            await harness.bridge.aclose()
            harness = None
        if harness is None:
            harness = await _start(bridge, pool, launch, desk)
            if not await harness.open(bookmark.harness_session if bookmark else None):
                bookmark = unseen = None
        blocks = _opening(turn, harness, history if unseen is None else unseen, bookmark)
        await _converse(turn, harness, desk, blocks, bookmarks)
    except BaseException:
        if harness:  # ending it is the only sure way to end the commands that it started
            await harness.bridge.aclose()
        raise
    pool.keep(turn.session_id, harness)


async def _start(plugin: RuntimeBridge, pool: Pool, launch: Launch, desk: Desk) -> Harness:
    sandbox = launch.sandbox
    if sandbox is None and launch.limits.mode != "danger-full-access":
        note = "No sandbox is available, so the harness and all that it does would run unconfined."
        effects = Effects("command", command=launch.argv, cwd=launch.cwd, note=note)
        permit = await desk.actions.permit("harness", {"name": launch.name}, effects)
        desk.report.finish(permit.call_id, "completed", "It may run unconfined.")
    audit = await plugin.require("audit")
    audit.record(
        "harness.started",
        session_id=desk.actions.turn.session_id,
        harness=launch.name,
        command=launch.entry.argv,
        confinement=launch.confinement,
    )
    if launch.state:
        await anyio.to_thread.run_sync(prune_beside, launch.state)
    bridge = pool.scope_for(desk.actions.turn, launch.name)
    argv, cwd, env = launch.argv, launch.cwd, launch.env
    try:
        if sandbox is None:
            process = await bridge.open_process(argv, cwd=cwd, env=env, grace=_GRACE)
        else:
            process = await sandbox.open_process(
                bridge,
                argv,
                limits=launch.limits,
                network=launch.network,
                cwd=cwd,
                env=env,
                grace=_GRACE,
            )
        return Harness(bridge, launch, process)
    except BaseException:
        await bridge.aclose()
        raise


def _opening(
    turn: Turn, harness: Harness, unseen: Sequence[SurfaceItem], bookmark: Bookmark | None
) -> list[Json]:
    told = bookmark and bookmark.instructions == text_digest(turn.instructions)
    # The instructions describe this machine, and the far side has its own.
    instructions = "" if told or harness.launch.entry.remote else turn.instructions
    images = harness.takes_images
    context = context_blocks(instructions, unseen, images=images)
    return context + message_blocks([turn.input], images=images)


async def _converse(
    turn: Turn, harness: Harness, desk: Desk, blocks: list[Json], bookmarks: Bookmarks
) -> None:
    launch = harness.launch

    def mark() -> None:
        harness.bookmark = Bookmark.at_end(turn.surface, launch, harness.session, turn.instructions)
        bookmarks.put(turn.session_id, launch.name, harness.bookmark)

    # If the turn is cut short, a local harness starts afresh from the surface. A remote one has
    # the only full history, so it goes on however the turn ends.
    if launch.entry.remote:
        mark()
    else:
        bookmarks.drop(turn.session_id, launch.name)
    try:
        while blocks:
            if failure := _FAILURES.get(await harness.prompt(desk, blocks)):
                raise HostError(f"The harness {launch.name} {failure}.", kind="harness_failed")
            # ACP has no way to speak to a running prompt, so steering follows it.
            blocks = message_blocks(turn.take_steering(), images=harness.takes_images)
    finally:
        with anyio.CancelScope(shield=True):
            await desk.close()
        desk.report.end()
        if launch.entry.remote:
            mark()
    mark()

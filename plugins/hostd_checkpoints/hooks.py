"""Follows each turn's calls, and tells the user when one runs without a checkpoint."""

import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from runtime_bridge import (
    Action,
    Event,
    HostError,
    Limits,
    RuntimeBridge,
    TurnInfo,
    hookimpl,
    repository_root,
    status_of,
)

from .git import common_dir_of, git_dir_of
from .legacy import Migration
from .objects import Objects
from .record import Record, name_of_turn
from .record import RecordedAction as RecordedAction
from .scan import CLOCK_TICK
from .tracker import FAILURES, Tracker
from .versions import UNSAVED_FOLDER, Change
from .windows import Window

_BACKGROUND_TOOL = "background_start"
_WRITE_NO_FILE = frozenset(
    {"update_plan", "ask_user", "web_search", "skill", "spawn_agents", "background_read"}
)
"""A sub-agent's calls and a background command have windows of their own."""


@dataclass(slots=True)
class _Turn:
    """A running turn that has begun to act."""

    window: Window
    """What all of its windows have in common."""
    other_roots: list[str]
    watched_whole: bool = False
    recorded: bool = False
    problem: str | None = None
    ending: anyio.Event = field(default_factory=anyio.Event)


class CheckpointHooks:
    """Opens a window before each call that can change files, and settles it afterwards."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        record: Record,
        objects: Objects,
        tracker: Tracker,
        migration: Migration,
    ) -> None:
        self._bridge = bridge
        self._record = record
        self._objects = objects
        self._tracker = tracker
        self._migration = migration
        self._turns: dict[str, _Turn] = {}

    @hookimpl
    async def hostd_before_turn(self, turn: TurnInfo) -> None:
        if not turn.gated:  # it can act at any time
            state = await self._turn(turn.session_id, turn.id, turn.limits)
            await self._cover(state, None)
            state.watched_whole = True

    @hookimpl
    async def hostd_before_call(self, action: Action, limits: Limits, read_only: bool) -> None:
        if action.turn_id:
            turn = await self._turn(action.session_id, action.turn_id, limits)
            await self._cover(turn, action, can_write=not (read_only or _writes_no_file(action)))

    def call_finished(self, event: Event) -> None:
        """Schedule the closing scan, which then overlaps the next model request."""
        if event.get("turn_id") and self._record.exists:
            name = name_of_turn(event["session_id"], event["turn_id"])
            with suppress(*FAILURES):  # the end of the turn tries again
                if windows := self._tracker.end(name, event["call_id"]):
                    self._bridge.spawn(self._settle_soon, windows, self._turns.get(name))
                if windows and event["tool"] == _BACKGROUND_TOOL:
                    self._bridge.spawn(self._follow, name, event["call_id"])

    @hookimpl
    async def hostd_turn_ending(self, turn: TurnInfo) -> None:
        name = name_of_turn(turn.session_id, turn.id)
        if state := self._turns.pop(name, None):
            state.ending.set()
        try:
            if self._record.exists:
                with suppress(*FAILURES):  # the user was told, or a rewind will tell
                    if state and state.problem:
                        self._add_actions(state)
                    await self._settle(self._tracker.end(name))
        finally:
            self._tracker.active.discard(name)

    async def _settle_soon(self, windows: list[Window], turn: _Turn | None) -> None:
        """Wait until the times of a command's files are final, or each would be read twice.

        If the next command or the turn's end comes first, its scan settles these windows too.
        """
        if turn and any(window.files is None for window in windows):
            with anyio.move_on_after(CLOCK_TICK):
                await turn.ending.wait()
                return
        await self._settle(windows)

    async def _settle(self, windows: list[Window]) -> None:
        if not windows:
            return
        try:
            async with self._objects.in_use():
                await self._tracker.settle_ended(windows)
        except FAILURES as error:  # the windows stay, and the next scan or rewind settles them
            self._bridge.log.warning("no closing checkpoint", cause=str(error))

    async def _follow(self, name: str, call_id: str) -> None:
        with suppress(*FAILURES):  # the next scan finds out too
            own = (w for w in self._record.unsettled() if (w.action, w.call_id) == (name, call_id))
            await self._tracker.follow([window for window in own if window.background])

    async def _turn(self, session_id: str, turn_id: str, limits: Limits) -> _Turn:
        if (name := name_of_turn(session_id, turn_id)) in self._turns:
            return self._turns[name]
        session = above = await self._bridge.call("session.get", {"session_id": session_id})
        actions = {session_id: name}
        with suppress(HostError):
            while above["parent"] and above["parent"] not in actions:
                above = await self._bridge.call("session.get", {"session_id": above["parent"]})
                if not above["running"]:
                    break
                actions[above["session_id"]] = name_of_turn(above["session_id"], above["turns"][-1])
        root = repository_root(Path(session["cwd"]).resolve())
        scratch = [path for path in (limits.temp, limits.cache) if path]
        hidden = [str(path) for path in (*limits.unreadable, *scratch)]
        writable = {*limits.writable, *map(Path, session.get("writable_roots") or ())}
        if limits.mode == "danger-full-access" and (root / ".git").is_file():
            writable.add(common_dir_of(git_dir_of(root)))
        others = _outermost(writable.difference(scratch), root)
        self._tracker.active.add(name)
        return self._turns.setdefault(name, _Turn(Window(actions, "", str(root), hidden), others))

    async def _cover(self, turn: _Turn, call: Action | None, *, can_write: bool = True) -> None:
        """Prepare for a call, or for a whole turn. A failure is told and recorded, not raised."""
        if turn.problem:
            return
        try:
            if not turn.recorded:
                self._add_actions(turn)
                turn.recorded = True
            if can_write:
                async with self._objects.in_use():
                    await self._migration.convert({turn.window.root})
                    await self._open_windows(turn, call)
        except FAILURES as error:
            turn.problem = str(error).encode(errors="replace").decode()
            self._bridge.log.warning("no checkpoint", cause=turn.problem)
            with suppress(*FAILURES):
                self._add_actions(turn)
            text = f"This turn has no checkpoint, so its files cannot be rewound. {turn.problem}"
            await self._notify(turn, text)

    async def _open_windows(self, turn: _Turn, call: Action | None) -> None:
        window = replace(turn.window, call_id=call.call_id if call else "")
        if call and _names_its_files(call):
            await self._tracker.open_edit(window, [str(path) for path in call.effects.writes])
            return
        if turn.watched_whole:
            return
        window = replace(window, background=bool(call and call.tool == _BACKGROUND_TOOL))
        for root in list(turn.other_roots):
            try:
                await self._tracker.open_folder(replace(window, root=root))
            except (HostError, PermissionError) as error:
                await self._leave_out(turn, root, str(error))
        await self._tracker.open_folder(window)

    async def _leave_out(self, turn: _Turn, root: str, cause: str) -> None:
        """Go on without one of the session's other folders, which a rewind then names."""
        with suppress(ValueError):  # a call beside this one has found the same
            turn.other_roots.remove(root)
            change = Change(root, *UNSAVED_FOLDER, time.time(), doubt=cause)
            self._record.add_changes([(name, change) for name in turn.window.actions.values()], [])
            await self._notify(turn, f"This turn's checkpoint leaves out a folder. {cause}")

    def _add_actions(self, turn: _Turn) -> None:
        for session_id, name in turn.window.actions.items():
            action = RecordedAction(name, turn.window.root, time.time(), turn.problem)
            self._record.add_action(action, session_id)

    async def _notify(self, turn: _Turn, text: str) -> None:
        for session_id in turn.window.actions:
            with suppress(HostError):
                await self._bridge.call(
                    "session.notify", {"session_id": session_id, "text": text[:1_000]}
                )


def _writes_no_file(call: Action) -> bool:
    effects = call.effects
    only_reads = effects.kind == "internal" and bool(effects.reads) and not effects.writes
    return only_reads or call.tool in _WRITE_NO_FILE


def _names_its_files(call: Action) -> bool:
    """Whether a call is an edit of ordinary files. One in a git folder needs a scan's rules."""
    writes = call.effects.writes
    if call.effects.kind != "patch" or not writes:
        return False
    for path in writes:
        status = status_of(path)
        if (
            ".git" in path.parts
            or path != path.resolve()
            or (status and not stat.S_ISREG(status.st_mode))
        ):
            return False
    return True


def _outermost(folders: set[Path], root: Path) -> list[str]:
    """Return the folders that lie neither in the root nor in one another."""
    around = folders | {root}
    return sorted(str(each) for each in folders - {root} if around.isdisjoint(each.parents))

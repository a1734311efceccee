"""The `rewind.*` methods: take the files, the conversation or both back to before a turn."""

import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import anyio
import anyio.to_thread
from pydantic import Field

from runtime_bridge import (
    Audit,
    Conflict,
    Event,
    FileTransaction,
    HostError,
    InvalidArguments,
    NotFound,
    RuntimeBridge,
    repository_root,
)
from runtime_bridge.protocol import FileChanges, PastRewind, RewindChanges, Rewinds, RewindTurns

from .legacy import Migration
from .objects import Objects
from .past import PastTurn, turns_in_log
from .plan import Plan, digest_of
from .record import REWIND, Record, RecordedAction
from .tracker import FAILURES, Tracker
from .versions import Change
from .windows import Window

Steps = Annotated[int, Field(ge=1, le=1_000)]
Paths = Annotated[list[str], Field(max_length=100_000)]

_STALE = "Something has changed since the preview, so nothing was rewound. Preview it again."


@dataclass(frozen=True, slots=True)
class _Request:
    """What a rewind or an undo takes back."""

    session: Event
    actions: Sequence[RecordedAction] | None
    """None if it leaves the files alone."""
    earlier: Sequence[RecordedAction] = ()
    """Of these, it takes back only the changes that are not older than `since`."""
    since: float = 0.0
    conversation: tuple[str, Event] | None = None
    """The method that changes the conversation, and the point to go back to."""
    turns: int = 0
    undoes: int = 0
    identity: object = None
    """Changes whenever the same parameters would take back something else."""

    @property
    def session_id(self) -> str:
        return str(self.session["session_id"])

    @property
    def root(self) -> Path:
        return repository_root(Path(self.session["cwd"]).resolve())


@dataclass(frozen=True, slots=True)
class Rewind:
    """The handlers of the `rewind.*` methods."""

    bridge: RuntimeBridge
    record: Record
    objects: Objects
    tracker: Tracker
    migration: Migration
    audit: Audit
    one_at_a_time: anyio.Lock

    async def turns(self, session_id: str) -> RewindTurns:
        """The turns that one can go back to, the oldest first."""
        counted = set((await self._session(session_id))["turns"])
        turns = (await turns_in_log(self.bridge, session_id)).values()
        listed = (turn for turn in turns if turn.turn_id in counted)
        return {"turns": [{"turn_id": t.turn_id, "time": t.time, "text": t.text} for t in listed]}

    async def preview(
        self, session_id: str, turn_id: str, conversation: bool = True, files: bool = True
    ) -> RewindChanges:
        """What rewind.apply would change now, what conflicts, and what it cannot restore."""
        async with self.one_at_a_time:
            request = await self._rewinding(session_id, turn_id, conversation, files)
        return await self._preview(request)

    async def apply(
        self,
        session_id: str,
        turn_id: str,
        conversation: bool = True,
        files: bool = True,
        revision: str | None = None,
        overwrite: Paths | None = None,
    ) -> RewindChanges:
        """Go back to before a turn, by reversing what the session has changed since.

        With a preview's `revision`, it fails unless it would do just what that showed. A
        conflicting file stays as it is, unless `overwrite` names it.
        """
        async with self.one_at_a_time:
            request = await self._rewinding(session_id, turn_id, conversation, files)
            return await self._apply(request, revision, overwrite or [])

    async def list_rewinds(self, session_id: str) -> Rewinds:
        """The session's rewinds that no undo has reversed, the oldest first."""
        await self._session(session_id)
        return {"rewinds": list(map(_listed, _in_force(self._rewinds(session_id))))}

    async def preview_undo(
        self, session_id: str, steps: Steps = 1, rewind_id: str | None = None
    ) -> RewindChanges:
        """What rewind.undo would change now."""
        return await self._preview(await self._undoing(session_id, steps, rewind_id))

    async def undo(
        self,
        session_id: str,
        steps: Steps = 1,
        revision: str | None = None,
        overwrite: Paths | None = None,
        rewind_id: str | None = None,
    ) -> RewindChanges:
        """Reverse the last `steps` rewinds, as rewind.apply does turns. An undo counts as one.

        With a `rewind_id` from rewind.list, it reverses that rewind and all later ones.
        """
        async with self.one_at_a_time:
            request = await self._undoing(session_id, steps, rewind_id)
            return await self._apply(request, revision, overwrite or [])

    async def diff(self, session_id: str, turn_id: str | None = None) -> FileChanges:
        """What the session has changed since before a turn, by default the first."""
        async with self.one_at_a_time:
            request = await self._rewinding(session_id, turn_id, conversation=False, files=True)
        async with self._using_store(request):
            changes = [change for change in await self._changes(request) if not change.git_dir]
            plan = await Plan.reversing(self.objects, request.root, changes)
            return await plan.describe(forwards=True)

    async def recover(self) -> None:
        """Roll back each rewind that a kill cut short, or finish it if the log already has it."""
        for transaction in FileTransaction.interrupted(self._journals):
            name, logged = REWIND + transaction.name, False
            with suppress(*FAILURES):
                logged = await self._is_logged(name)
            if logged:
                await anyio.to_thread.run_sync(transaction.finish)
                with suppress(*FAILURES):
                    self.tracker.end(name)
                continue
            if problems := await anyio.to_thread.run_sync(transaction.roll_back):
                self.bridge.log.warning("a rewind was not rolled back", cause=problems)
            with suppress(*FAILURES):
                self.record.remove_action(name)

    @property
    def _journals(self) -> Path:
        return self.bridge.data_dir / "journals"

    async def _is_logged(self, name: str) -> bool:
        action = self.record.action(name)
        if not (action and action.seq):
            return False
        after = {"session_id": self.record.owner_of(name), "after": action.seq - 1}
        events = (await self.bridge.call("session.events", after))["events"]
        return bool(events) and events[0].get("reason") in ("rewind", "restore")

    async def _session(self, session_id: str) -> Event:
        return dict(await self.bridge.call("session.get", {"session_id": session_id}))

    async def _rewinding(
        self, session_id: str, turn_id: str | None, conversation: bool, files: bool
    ) -> _Request:
        if not (conversation or files):
            raise InvalidArguments("Choose the conversation, the files or both.")
        session = await self._session(session_id)
        log = await turns_in_log(self.bridge, session_id)
        counted = set(session["turns"])
        if turn_id is not None and not (turn_id in counted and turn_id in log):
            raise NotFound(f"The session has no turn {turn_id[:100]}. rewind.turns lists them.")
        later = list(log.values())[list(log).index(turn_id) if turn_id else 0 :]
        standing = [turn for turn in later if turn.turn_id in counted]
        request = _Request(session, None, identity=[turn.turn_id for turn in standing])
        if conversation:
            point = "session.rewind", {"turn_id": turn_id}
            request = replace(request, conversation=point, turns=len(standing))
        if not files:
            return request
        with _as_host_error():
            recorded, rewinds = self.record.turns(session_id, log), self.record.rewinds(session_id)
        _ensure_recorded(standing, recorded)
        actions = [recorded.pop(turn.turn_id) for turn in later if turn.turn_id in recorded]
        # An earlier turn's background command may have made changes since, too.
        earlier, since = [*recorded.values(), *rewinds], later[0].started if turn_id else 0
        return replace(request, actions=actions, earlier=earlier, since=since)

    def _rewinds(self, session_id: str) -> list[RecordedAction]:
        with _as_host_error():
            return self.record.rewinds(session_id) if self.record.exists else []

    async def _undoing(self, session_id: str, steps: int, rewind_id: str | None) -> _Request:
        session = await self._session(session_id)
        rewinds = self._rewinds(session_id)
        if rewind_id is not None:
            named = [each for each in _in_force(rewinds) if each.name == REWIND + rewind_id]
            if not named:
                raise NotFound("The session has no such rewind, or it has been undone already.")
            steps = len(rewinds) - rewinds.index(named[0])
        rewinds = rewinds[-steps:]
        if len(rewinds) < steps:
            count = f"only {len(rewinds)}" if rewinds else "no rewind"
            raise NotFound(f"The session has {count} to undo.")
        point = next((("session.restore", {"seq": r.seq}) for r in rewinds if r.seq), None)
        identity = session["turns"], [rewind.name for rewind in rewinds]
        return _Request(session, rewinds, conversation=point, undoes=steps, identity=identity)

    @asynccontextmanager
    async def _using_store(self, request: _Request) -> AsyncIterator[None]:
        with _as_host_error():
            if request.actions or request.earlier:
                async with self.objects.in_use():
                    yield
            else:
                yield

    async def _changes(self, request: _Request) -> list[Change]:
        whole, partly = (
            {a.name for a in some} for some in (request.actions or (), request.earlier)
        )
        if not (names := whole | partly):
            return []
        await self.migration.convert({a.root for a in (*(request.actions or ()), *request.earlier)})
        unsettled = self.record.unsettled()
        await self.tracker.settle({w.root for w in unsettled if names & {*w.actions.values()}})
        return self.record.changes(whole, partly, request.since)

    async def _preview(self, request: _Request) -> RewindChanges:
        async with self._using_store(request):
            plan = await Plan.reversing(self.objects, request.root, await self._changes(request))
            return await _describe(request, plan)

    async def _apply(
        self, request: _Request, revision: str | None, overwrite: Collection[str]
    ) -> RewindChanges:
        if request.session["running"]:
            raise HostError(
                "A turn is running in this session. Cancel it, or wait until it ends.", kind="busy"
            )
        async with self._using_store(request):
            changes = await self._changes(request)
            plan = await Plan.reversing(self.objects, request.root, changes)
            if revision is not None:
                _ensure_current(revision, request, plan, with_conflicts=bool(overwrite))
            if overwrite:
                chosen = set(map(plan.shown, plan.files.conflicts)).intersection(overwrite)
                first, plan = (
                    plan,
                    await Plan.reversing(self.objects, request.root, changes, chosen),
                )
                if _versions(first) != _versions(plan):
                    raise Conflict(_STALE)
            described = await _describe(request, plan)
            if request.actions is not None:
                count = len(described["files"])
                self.audit.record("rewind", session_id=request.session_id, files=count)
            with anyio.CancelScope(shield=True):  # a caller that leaves must not cut it short
                await self._carry_out(request, plan)
            return described

    async def _carry_out(self, request: _Request, plan: Plan) -> None:
        """Change the files and the conversation, or neither, and record that change too."""
        writes = await anyio.to_thread.run_sync(list, plan.writes())
        if not (writes or request.conversation):
            return
        transaction = FileTransaction(self._journals, secrets.token_hex(8))
        session = await self._session(request.session_id)
        seq = session["seq"] + 1 if request.conversation else None
        name = REWIND + transaction.name
        action = RecordedAction(
            name, str(request.root), time.time(), seq=seq, undoes=request.undoes
        )
        self.tracker.active.add(action.name)
        try:
            self.record.add_action(action, request.session_id)
            if plan.files.targets:
                window = Window({request.session_id: action.name}, "", action.root)
                await self.tracker.open_edit(window, plan.files.targets)
            if writes:
                await self.tracker.sync(action.name)
                await anyio.to_thread.run_sync(transaction.apply, writes)
            await self._change_conversation(request, transaction, action)
        except Exception:
            with suppress(*FAILURES):
                self.record.remove_action(action.name)
            raise
        else:
            await anyio.to_thread.run_sync(transaction.finish)
            with suppress(*FAILURES):  # the next use of the record settles it
                await self.tracker.settle_ended(self.tracker.end(action.name))
                if not (plan.files.targets or request.conversation):  # history is never undone
                    self.record.remove_action(action.name)
        finally:
            self.tracker.active.discard(action.name)

    async def _change_conversation(
        self, request: _Request, transaction: FileTransaction, action: RecordedAction
    ) -> None:
        if not request.conversation:
            return
        method, point = request.conversation
        try:
            event = await self.bridge.call(method, {"session_id": request.session_id, **point})
        except Exception:
            await anyio.to_thread.run_sync(transaction.roll_back)
            raise
        if event["seq"] != action.seq:
            with suppress(*FAILURES):
                self.record.add_action(replace(action, seq=event["seq"]), request.session_id)


def _in_force(actions: Sequence[RecordedAction]) -> tuple[RecordedAction, ...]:
    """The rewinds that still hold after a session's rewinds and undos."""
    states: list[tuple[RecordedAction, ...]] = [()]  # before each action, and after the last
    for index, action in enumerate(actions):
        earlier = states[max(index - action.undoes, 0)]
        states.append(earlier if action.undoes else (*earlier, action))
    return states[-1]


def _listed(rewind: RecordedAction) -> PastRewind:
    moment = datetime.fromtimestamp(rewind.time, UTC).isoformat(timespec="milliseconds")
    return {
        "rewind_id": rewind.name.removeprefix(REWIND),
        "time": moment.replace("+00:00", "Z"),
        "conversation": rewind.seq is not None,
    }


async def _describe(request: _Request, plan: Plan) -> RewindChanges:
    revision = ".".join([digest_of(request.identity), *plan.revision()])
    changes = await plan.describe()
    return {**changes, "turns": request.turns, "revision": revision, "notes": plan.notes}


def _versions(plan: Plan) -> object:
    return {path: file.version for path, file in plan.files.now.items()}


def _ensure_current(revision: str, request: _Request, plan: Plan, *, with_conflicts: bool) -> None:
    """Compare the parts of a revision that matter: the turns, the files, and the conflicts."""
    parts = 1 if request.actions is None else 3 if with_conflicts else 2
    if revision.split(".")[:parts] != [digest_of(request.identity), *plan.revision()][:parts]:
        raise Conflict(_STALE)


def _ensure_recorded(turns: Sequence[PastTurn], recorded: dict[str, RecordedAction]) -> None:
    for turn in turns:
        action = recorded.get(turn.turn_id)
        if cause := action.problem if action else turn.acted and "It was pruned, or never taken.":
            raise HostError(
                f"There is no checkpoint of the turn {turn.text[:60]!r}. {cause}"
                " You can still rewind the conversation only.",
                kind="no_checkpoint",
            )


@contextmanager
def _as_host_error() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise HostError(
            f"Cannot use the checkpoints: {error}. No file was changed. See `hostd doctor`.",
            kind="storage",
        ) from None

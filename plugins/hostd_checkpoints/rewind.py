"""The `rewind.*` methods: take the files, the conversation or both back to before a turn."""

import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from runtime_bridge import Audit, Event, HostError, InvalidArguments, NotFound, RuntimeBridge
from runtime_bridge.protocol import FileChange, FileChanges, RewindChanges, RewindTurns

from .shadow import Shadow
from .store import Checkpoint, Store

MAX_TURN_TEXT = 2_000

_REPLACED = "undo:"


@dataclass(slots=True)
class PastTurn:
    turn_id: str
    time: str
    text: str = ""
    acted: bool = False


class Rewind:
    def __init__(self, bridge: RuntimeBridge, store: Store, audit: Audit) -> None:
        self._bridge = bridge
        self._store = store
        self._audit = audit
        for method in (self.turns, self.preview, self.apply, self.undo, self.diff):
            bridge.add_method(f"rewind.{method.__name__}", method)

    async def turns(self, session_id: str) -> RewindTurns:
        """The turns that one can go back to, the oldest first."""
        turns = await self._turns(session_id)
        return {"turns": [{"turn_id": t.turn_id, "time": t.time, "text": t.text} for t in turns]}

    async def preview(
        self, session_id: str, turn_id: str, conversation: bool = True, files: bool = True
    ) -> RewindChanges:
        """What rewind.apply would change now."""
        turns, checkpoint = await self._plan(session_id, turn_id, conversation, files)
        return {"turns": turns, **await self._compare(checkpoint, backwards=True)}

    async def apply(
        self, session_id: str, turn_id: str, conversation: bool = True, files: bool = True
    ) -> RewindChanges:
        """Go back to before a turn. Every change to the files since then goes, whoever made it."""
        turns, checkpoint = await self._plan(session_id, turn_id, conversation, files)
        await self._ensure_idle(session_id)
        point = {"turn_id": turn_id} if conversation else None
        return {"turns": turns, **await self._go(session_id, checkpoint, "session.rewind", point)}

    async def undo(
        self, session_id: str, steps: Annotated[int, Field(ge=1, le=1_000)] = 1
    ) -> FileChanges:
        """Bring back what the last `steps` rewinds replaced. An undo counts as a rewind too."""
        await self._ensure_idle(session_id)
        replaced = self._store.newest(_REPLACED, session_id, steps)[::-1]
        if len(replaced) < steps:
            count = f"only {len(replaced)}" if replaced else "no rewind"
            raise NotFound(f"The session has {count} to undo.")
        checkpoint = next((each for each in replaced if each.snapshot), None)
        point = next(({"seq": each.seq} for each in replaced if each.seq), None)
        return await self._go(session_id, checkpoint, "session.restore", point)

    async def diff(self, session_id: str, turn_id: str | None = None) -> FileChanges:
        """How the files have changed since before a turn, by default the first."""
        turns = await self._turns(session_id, since=turn_id)
        return await self._compare(self._first_checkpoint(turns), backwards=False)

    async def _plan(
        self, session_id: str, turn_id: str, conversation: bool, files: bool
    ) -> tuple[int, Checkpoint | None]:
        if not (conversation or files):
            raise InvalidArguments("Choose the conversation, the files or both.")
        turns = await self._turns(session_id, since=turn_id)
        return len(turns) * conversation, self._first_checkpoint(turns) if files else None

    def _first_checkpoint(self, turns: list[PastTurn]) -> Checkpoint | None:
        """A turn that ran no tool has none, and changed nothing: the next one's stands for it."""
        for turn in turns:
            checkpoint = self._store.get(turn.turn_id)
            if checkpoint and checkpoint.snapshot:
                return checkpoint
            if checkpoint or turn.acted:
                cause = checkpoint.problem if checkpoint else "It was pruned, or never taken."
                raise HostError(
                    f"There is no checkpoint from before that turn. {cause}"
                    " You can still rewind the conversation only.",
                    kind="no_checkpoint",
                )
        return None

    async def _compare(self, checkpoint: Checkpoint | None, *, backwards: bool) -> FileChanges:
        if not (checkpoint and checkpoint.snapshot):
            return {"files": [], "diff": ""}
        async with self._store.shadow(checkpoint.root) as shadow:
            trees = (
                checkpoint.snapshot.tree,
                (await shadow.comparable_with(checkpoint.snapshot)).tree,
            )
            return await _describe(shadow, *(trees[::-1] if backwards else trees))

    async def _go(
        self, session_id: str, checkpoint: Checkpoint | None, method: str, point: Event | None
    ) -> FileChanges:
        """To a checkpoint's files, and a point in the conversation. What was there is kept."""
        name, replaced = _REPLACED + secrets.token_hex(8), Checkpoint(Path(), None)
        changed: FileChanges = {"files": [], "diff": ""}
        if checkpoint and (then := checkpoint.snapshot):
            session = await self._bridge.call("session.get", {"session_id": session_id})
            async with self._store.shadow(checkpoint.root) as shadow:
                now = await shadow.comparable_with(then)
                await shadow.ensure_switchable(now.tree, then.tree)
                changed = await _describe(shadow, now.tree, then.tree)
                self._audit.record("rewind", session_id=session_id, files=len(changed["files"]))
                replaced = Checkpoint(checkpoint.root, now)
                self._store.put(name, session_id, replaced)
                await shadow.switch(now.tree, then.tree, Path(session["cwd"]))
        if point:
            seq = (await self._bridge.call(method, {"session_id": session_id, **point}))["seq"]
            self._store.put(name, session_id, replace(replaced, seq=seq))
        return changed

    async def _ensure_idle(self, session_id: str) -> None:
        if (await self._bridge.call("session.get", {"session_id": session_id}))["running"]:
            raise HostError(
                "A turn is running in this session. Cancel it, or wait until it ends.", kind="busy"
            )

    async def _turns(self, session_id: str, since: str | None = None) -> list[PastTurn]:
        counted = set((await self._bridge.call("session.get", {"session_id": session_id}))["turns"])
        if since is not None and since not in counted:
            raise NotFound(f"The session has no turn {since[:100]}. rewind.turns lists them.")
        turns: dict[str, PastTurn] = {}
        page: Event = {"more": True, "events": [{"seq": 0}]}
        while page["more"]:
            after = {"session_id": session_id, "after": page["events"][-1]["seq"]}
            page = await self._bridge.call("session.events", after)
            for event in (event for event in page["events"] if event.get("turn_id") in counted):
                _note(
                    turns.setdefault(event["turn_id"], PastTurn(event["turn_id"], event["time"])),
                    event,
                )
        return list(turns.values())[list(turns).index(since) if since else 0 :]


def _note(turn: PastTurn, event: Event) -> None:
    if event["type"] == "message" and event["role"] == "user" and not turn.text:
        turn.text = event["text"][:MAX_TURN_TEXT]
    elif event["type"] == "tool.finished" and event["status"] == "completed":
        turn.acted = True


async def _describe(shadow: Shadow, old: str, new: str) -> FileChanges:
    files = [
        FileChange(path=os.fsencode(path).decode(errors="replace"), change=change)
        for path, change in (await shadow.changes(old, new)).items()
    ]
    return {"files": files, "diff": await shadow.diff(old, new)}

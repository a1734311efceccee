"""Checkpoints: the files as they were before each turn's first action, and the way back."""

import shutil
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import Action, Check, Limits, RuntimeBridge, TurnInfo, hookimpl, repository_root

from .rewind import Rewind
from .store import Store


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keep_days: float = Field(14, gt=0, description="How many days a checkpoint is kept.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    store = Store(bridge, bridge.settings(Settings).keep_days)
    home = Path((await bridge.call("host.info"))["home"]).resolve()
    Rewind(bridge, store, await bridge.require("audit"))
    bridge.add_hooks(Checkpointer(store, home))
    bridge.listen("session.deleted", lambda event: store.delete_session(event["session_id"]))
    bridge.after(600, store.prune)  # a daemon on demand may not live for long
    bridge.every(6 * 3_600, store.prune)


@hookimpl
def hostd_health() -> list[Check]:
    if shutil.which("git"):
        return []
    return [Check("checkpoints", "warning", "files cannot be rewound without git", "Install git.")]


class Checkpointer:
    def __init__(self, store: Store, home: Path) -> None:
        self._store = store
        self._home = home

    @hookimpl
    async def hostd_before_turn(self, turn: TurnInfo) -> None:
        if not turn.gated:
            await self._take(turn.id, turn.session_id, turn.cwd, turn.limits)

    @hookimpl
    async def hostd_before_call(
        self, bridge: RuntimeBridge, action: Action, limits: Limits
    ) -> None:
        if action.turn_id and not self._store.get(action.turn_id):
            session = await bridge.call("session.get", {"session_id": action.session_id})
            await self._take(action.turn_id, action.session_id, Path(session["cwd"]), limits)

    async def _take(self, turn_id: str, session_id: str, cwd: Path, limits: Limits) -> None:
        root = repository_root(cwd)
        inside = (path for path in (self._home, *limits.unreadable) if path.is_relative_to(root))
        hidden = sorted({str(path.relative_to(root)) for path in inside})
        await self._store.take(turn_id, session_id, root, hidden)

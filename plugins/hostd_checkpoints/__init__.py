"""Checkpoints: a record of what each turn changed in the files, and the way back.

    hooks ─► tracker ─ scan, windows ─► record ─► plan (reversal, history) ─► rewind

`versions` has the types that all of them share, and `objects` keeps the content of files.
"""

import shutil
from pathlib import Path

import anyio
from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import Check, RuntimeBridge, hookimpl

from .hooks import CheckpointHooks
from .legacy import Migration
from .objects import Objects
from .record import Record
from .rewind import Rewind
from .tracker import Tracker
from .upkeep import Upkeep
from .worktrees import Worktrees


class Settings(BaseModel):
    """The table `[plugins.checkpoints]`."""

    model_config = ConfigDict(extra="forbid")

    keep_days: float = Field(14, gt=0, description="How many days a checkpoint is kept.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Record turns, and register the `rewind.*` and `worktree.*` methods."""
    keep_days = bridge.settings(Settings).keep_days
    home = Path((await bridge.call("host.info"))["home"]).resolve()
    record, objects = Record(bridge), Objects(bridge)
    tracker = Tracker(bridge, record, objects, home)
    migration = Migration(bridge, record, objects, tracker)

    audit = await bridge.require("audit")
    rewind = Rewind(bridge, record, objects, tracker, migration, audit, anyio.Lock())
    await rewind.recover()
    bridge.add_method("rewind.list", rewind.list_rewinds)
    for name in ("turns", "preview", "apply", "preview_undo", "undo", "diff"):
        bridge.add_method(f"rewind.{name}", getattr(rewind, name))

    hooks = CheckpointHooks(bridge, record, objects, tracker, migration)
    bridge.add_hooks(hooks)
    bridge.listen("tool.finished", hooks.call_finished)

    upkeep = Upkeep(bridge, record, objects, migration, keep_days)
    bridge.listen("session.forked", upkeep.session_forked)
    bridge.listen("session.deleted", upkeep.session_deleted)
    bridge.after(600, upkeep.prune)  # a daemon on demand may not live for long
    bridge.every(6 * 3_600, upkeep.prune)

    worktrees = Worktrees(bridge)
    bridge.add_method("worktree.create", worktrees.create)
    bridge.add_method("worktree.remove", worktrees.remove)


@hookimpl
def hostd_health() -> list[Check]:
    if shutil.which("git"):
        return []
    return [Check("checkpoints", "warning", "files cannot be rewound without git", "Install git.")]

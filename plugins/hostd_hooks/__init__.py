"""Command hooks: runs the scripts in a hooks.json, in the format of Codex and Claude Code."""

from functools import partial
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import RuntimeBridge, hookimpl

from .calls import CallHooks
from .notify import notifier
from .sessions import HookedSessions
from .sources import Sources
from .turns import TurnHooks


class Settings(BaseModel):
    """The table `[plugins.hooks]`."""

    model_config = ConfigDict(extra="forbid")

    files: list[str] = Field([], description="More files of your own hooks.")
    notify: list[str] = Field([], description="A program to run after each turn, as in Codex.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    home = Path((await bridge.call("host.info"))["home"])
    settings = bridge.settings(Settings)
    more = [home / Path(file).expanduser() for file in settings.files]
    sources = Sources(bridge, [home / "hooks.json", *more], notifier(settings.notify))
    sessions = HookedSessions(bridge, sources, home)
    bridge.add_method("hooks.get", sources.get)
    bridge.add_method("hooks.trust", sources.trust)
    bridge.add_hooks(sources)
    bridge.add_hooks(turns := TurnHooks(sessions, sources))
    bridge.listen("turn.finished", partial(turns.on_turn_finished, bridge))
    CallHooks(sessions).register(bridge)

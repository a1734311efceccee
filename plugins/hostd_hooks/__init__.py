"""Command hooks: runs the scripts in a hooks.json, in the format of Codex and Claude Code."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import RuntimeBridge, hookimpl

from .calls import CallHooks
from .sessions import Sessions
from .sources import Sources
from .turns import TurnHooks


class Settings(BaseModel):
    """The table `[plugins.hooks]`."""

    model_config = ConfigDict(extra="forbid")

    files: list[str] = Field([], description="More files of your own hooks.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    home = Path((await bridge.call("host.info"))["home"])
    more = [home / Path(file).expanduser() for file in bridge.settings(Settings).files]
    sources = Sources(bridge, [home / "hooks.json", *more])
    sessions = Sessions(bridge, sources, home)
    bridge.add_method("hooks.get", sources.get)
    bridge.add_method("hooks.trust", sources.trust)
    bridge.add_hooks(sources)
    bridge.add_hooks(TurnHooks(sessions, sources))
    CallHooks(sessions).register(bridge)

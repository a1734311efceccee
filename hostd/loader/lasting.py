"""The changes to a plugin that outlast a restart, since they are written to config.toml."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from runtime_bridge import Caller, HostError, InvalidArguments, RuntimeBridge, protocol
from runtime_bridge.kernel import Scope

from ..config.editing import changes_in
from ..config.store import ConfigStore
from ..home import Home
from . import installer
from .loader import DISABLED, Loader
from .plugin import Plugin
from .sources import PathSource, is_built_in

T = TypeVar("T")


class LastingChanges:
    """Handles `plugin.enable`, `plugin.disable`, `plugin.configure` and `plugin.uninstall`.

    They run one at a time, and go on if their caller leaves, as Studio does when it is reloaded.
    """

    def __init__(self, scope: Scope, loader: Loader, config: ConfigStore, home: Home) -> None:
        self._scope = scope
        self._loader = loader
        self._config = config
        self._home = home
        self._one_at_a_time = asyncio.Lock()

    async def enable(
        self, caller: Caller, name: str | None = None, path: Path | None = None
    ) -> protocol.Plugin:
        """Load a plugin, now and at every start. A `path` that does not load is not kept."""

        async def change() -> protocol.Plugin:
            plugin = self._loader.chosen(name, path)
            keys = self._switched(plugin, enabled=True)
            if path:
                keys["path"] = str(plugin.source)
            again = not plugin.enabled
            undo = self._loader.write(plugin.name, changes_in(keys), caller.name)
            try:
                await plugin.load(again=again, by=caller.name)
            except HostError:
                if path:
                    self._loader.write(plugin.name, undo, caller.name)
                    plugin.asked_for = True
                raise
            plugin.asked_for = not plugin.enabled
            return plugin.describe()

        return await self._run(change)

    async def disable(self, caller: Caller, name: str) -> protocol.Problems:
        """Unload a plugin, and leave it out at every start."""

        async def change() -> protocol.Problems:
            plugin = self._loader.named(name)
            self._loader.write(name, changes_in(self._switched(plugin, enabled=False)), caller.name)
            return {"problems": list(map(str, await plugin.unload(DISABLED, by=caller.name)))}

        return await self._run(change)

    async def configure(self, caller: Caller, name: str, patch: dict[str, Any]) -> protocol.Plugin:
        """Change a plugin's settings by a JSON merge patch. What it refuses is not kept."""
        if switches := patch.keys() & {"enabled", "path"}:
            raise InvalidArguments(
                f"{min(switches)} is changed by plugin.enable or plugin.disable."
            )

        async def change() -> protocol.Plugin:
            plugin = self._loader.named(name)
            if plugin.state == "unloaded":
                raise InvalidArguments(f"Enable {name} first, so that it can check its settings.")
            changes = changes_in(patch)
            await self._loader.check_settings(changes_in({"plugins": {name: patch}}))
            undo = self._loader.write(name, changes, caller.name)
            try:
                await plugin.load(again=True, by=caller.name)
            except HostError as failure:
                if failure.kind == "cancelled":  # by a later change, which says nothing of these
                    raise
                self._loader.write(name, undo, caller.name)
                with suppress(HostError):  # then it had failed before, and its state says why
                    await plugin.load(again=True, by=caller.name)
                message = f"The settings were not kept. {failure}"
                raise HostError(message, kind="invalid_config") from None
            return plugin.describe()

        return await self._run(change)

    async def uninstall(self, caller: Caller, name: str) -> protocol.Problems:
        """Unload a plugin, and remove its package or its path in config.toml. Its data stays."""

        async def change() -> protocol.Problems:
            plugin = self._loader.named(name)
            if is_built_in(plugin.source):
                raise InvalidArguments(
                    f"It is part of hostd. `hostd plugin disable {name}` turns it off."
                )
            problems = await plugin.unload(by=caller.name)
            if plugin.describe()["package"]:
                argv = installer.command(sys.executable, self._home.packages, "uninstall", name)
                async with self._scope.child("installer") as scope:
                    await installer.run(RuntimeBridge(scope), argv, self._home.path)
                await self._loader.rescan(caller)
            self._loader.write(name, changes_in({"path": None, "enabled": None}), caller.name)
            await self._loader.forget(name, caller.name)
            return {"problems": list(map(str, problems))}

        return await self._run(change)

    async def _run(self, change: Callable[[], Awaitable[T]]) -> T:
        async def alone() -> T:
            async with self._one_at_a_time:
                return await change()

        return await self._scope.detached(alone)

    def _switched(self, plugin: Plugin, *, enabled: bool) -> dict[str, Any]:
        """A plugin that was loaded by hand also needs its path, to be found again."""
        table = self._config.refresh().plugins.get(plugin.name, {})
        lacks_path = isinstance(plugin.source, PathSource) and "path" not in table
        return {"enabled": enabled} | ({"path": str(plugin.source)} if lacks_path else {})

"""The set of plugins: which exist, which should be loaded, and the methods that change that."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from runtime_bridge import (
    Conflict,
    Event,
    HostError,
    InvalidArguments,
    NotFound,
    RuntimeBridge,
)
from runtime_bridge.kernel import Scope

from ..config.store import ConfigStore
from .plugin import Plugin
from .sources import PathSource, Source, installed

START_PATIENCE = 5.0
"""Seconds that the Host's start waits for its plugins. A slower one goes on loading."""


async def _always(name: str, path: Path) -> bool:
    return True


class Loader:
    def __init__(self, scope: Scope, config: ConfigStore, home: Path) -> None:
        self.plugins: dict[str, Plugin] = {}
        self.admit: Callable[[str, Source], None] = lambda name, source: None
        """Raises if policy forbids a plugin."""
        self.approve_watched_reload: Callable[[str, Path], Awaitable[bool]] = _always
        """Awaited before each reload that a saved file causes, as an agent may have saved it."""
        self._scope = scope
        self._config = config
        self._home = home
        self._progress = asyncio.Event()

    async def start(self, core: RuntimeBridge) -> None:
        core.add_method("plugin.list", self.list_plugins)
        core.add_method("plugin.load", self.load)
        core.add_method("plugin.reload", self.reload)
        core.add_method("plugin.unload", self.unload)
        core.add_method("plugin.settings", self.settings)
        core.listen("service.waiting", lambda _: self._wake())
        core.listen("config.changed", self._on_config_changed)
        self._discover()
        with anyio.move_on_after(START_PATIENCE):
            async with anyio.create_task_group() as starting:
                for name in {**self.plugins, **self._config.current.plugins}:
                    starting.start_soon(self._follow_config, name)

    def list_plugins(self) -> dict[str, list[dict[str, Any]]]:
        """Every known plugin with its state, and the reason for it."""
        return {"plugins": [plugin.describe() for _, plugin in sorted(self.plugins.items())]}

    async def load(self, name: str | None = None, path: str | None = None) -> dict[str, Any]:
        """Load an installed plugin by `name`, or a .py file or a package by absolute `path`."""
        if path is not None:
            source = PathSource.at(path)
            plugin = self._with_source(name or source.path.stem, source)
        elif name is not None:
            plugin = self._named(name)
        else:
            raise InvalidArguments("Give the name of an installed plugin, or a path.")
        if plugin.state not in ("active", "waiting"):
            await self._until_settled(plugin, self._load_unless_active)
            plugin.by_hand = True
        return plugin.describe()

    async def reload(self, name: str) -> dict[str, Any]:
        """Switch to the plugin's newest code. If that fails, the old code goes on serving."""
        plugin = self._named(name)
        if plugin.waiting_for:
            plugin.cancel_setup()
        await self._until_settled(plugin, self._load)
        return plugin.describe()

    async def unload(self, name: str) -> dict[str, list[str]]:
        """Cancel the plugin's calls, and end all that it owns. Returns what did not end cleanly."""
        plugin = self._named(name)
        plugin.by_hand = False
        plugin.cancel_setup()
        problems = await self._scope.detached(self._in_turn, plugin, Plugin.unload)
        return {"problems": [str(problem) for problem in problems]}

    def settings(self, name: str) -> dict[str, Any]:
        """The JSON schema of an active plugin's settings, or null if it has none."""
        serving = self._named(name).serving
        model = serving.scope.activation.settings_model if serving else None
        return {"schema": model.model_json_schema() if model else None}

    async def _load(self, plugin: Plugin) -> None:
        self.admit(plugin.name, plugin.source)
        await plugin.load()

    async def _load_unless_active(self, plugin: Plugin) -> None:
        if plugin.state != "active":
            await self._load(plugin)

    async def _in_turn(self, plugin: Plugin, change: Callable[[Plugin], Awaitable[Any]]) -> Any:
        async with plugin.lock:
            return await change(plugin)

    async def _until_settled(
        self, plugin: Plugin, change: Callable[[Plugin], Awaitable[None]]
    ) -> None:
        """Make a change that outlives its caller. Return early if it waits for a service."""
        outcome: list[HostError | None] = []

        async def run() -> None:
            try:
                outcome.append(await self._in_turn(plugin, change))
            except HostError as error:
                outcome.append(error)
            finally:
                outcome.append(HostError(f"Loading {plugin.name} was cut short; see the log."))
                self._wake()

        self._scope.spawn(run)
        await self._progress.wait()
        while not (outcome or plugin.waiting_for):
            await self._progress.wait()
        if outcome and outcome[0]:
            raise outcome[0]

    def _wake(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()

    def _on_config_changed(self, event: Event) -> None:
        for key in event["keys"]:
            if key.startswith("plugins.") and not self._scope.closing:
                self._scope.spawn(self._follow_config, key.removeprefix("plugins."))

    async def _follow_config(self, name: str) -> None:
        """Bring one plugin in line with its table in config.toml. Its state tells any failure."""
        table = self._config.current.plugins.get(name, {})
        plugin = self.plugins.get(name)
        with suppress(HostError):
            if "path" in table:
                source = PathSource((self._home / Path(str(table["path"])).expanduser()).resolve())
                plugin = self.plugins.setdefault(name, Plugin(self._scope, name, source))
                plugin.source = source
            if plugin is None:
                return
            dropped = isinstance(plugin.source, PathSource) and not (
                "path" in table or plugin.by_hand
            )
            if dropped or str(table.get("enabled", True)).lower() == "false":
                await self.unload(name)
            else:
                await self.reload(name)

    def _discover(self) -> None:
        for name, source in installed().items():
            self.plugins.setdefault(name, Plugin(self._scope, name, source))

    def _named(self, name: str) -> Plugin:
        if name not in self.plugins:
            self._discover()
        if name not in self.plugins:
            raise NotFound(
                f"There is no plugin {name!r}. Known: {', '.join(sorted(self.plugins))}."
            )
        return self.plugins[name]

    def _with_source(self, name: str, source: Source) -> Plugin:
        plugin = self.plugins.setdefault(name, Plugin(self._scope, name, source))
        if plugin.source != source and plugin.state not in ("unloaded", "failed"):
            raise Conflict(
                f"A plugin named {name!r} is loaded from {plugin.source}. Unload it first."
            )
        plugin.source = source
        return plugin

"""The set of plugins: which exist, which should be loaded, and the methods that change that."""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from runtime_bridge import (
    Caller,
    Conflict,
    Event,
    HostError,
    InvalidArguments,
    NotFound,
    RuntimeBridge,
    protocol,
)
from runtime_bridge.kernel import Scope, WorkerStarter

from ..config.editing import Change
from ..config.store import ConfigStore
from ..home import Home
from .admission import Admission
from .collector import Collector
from .environments import Packages
from .generation import Generation, GenerationContext
from .known_guards import KnownGuards
from .plugin import Isolation, LoadContext, Plugin
from .recovery import Guard
from .sources import (
    InstalledSource,
    MissingSource,
    PackageSource,
    PathSource,
    Source,
    follow_path_files,
    installed,
    is_built_in,
)
from .watchdog import Watchdog
from .watching import ReloadWatch
from .worker import SCOPE_NAME, Worker

START_TIMEOUT = 5.0
"""Seconds that the Host's start waits for one more plugin. A slower one goes on loading."""
_BUILT_IN_TIMEOUT = 30.0  # without these the first turn would fail, and only a busy machine is slow
DISABLED = "it is disabled in config.toml"

_NAME = re.compile(r"\w[\w .+@-]{0,99}")


class Loader:
    """Finds plugins, keeps them in line with config.toml, and handles `plugin.*`."""

    def __init__(
        self,
        scope: Scope,
        config: ConfigStore,
        home: Home,
        admission: Admission,
        *,
        isolation: Isolation,
        find_leaks: bool,
        import_only: Container[str] = (),
    ) -> None:
        self.starter = WorkerStarter(scope.kernel.root)
        self.plugins: dict[str, Plugin] = {}
        self._admission = admission
        self._scope = scope
        self._config = config
        self._home = home.path
        self._packages = Packages(home.packages)
        shared = GenerationContext(
            scope, self._packages, home.plugin_data, self.starter, find_leaks
        )
        self._known_guards = KnownGuards(home.plugin_guards)
        self._context = LoadContext(
            shared, config, admission, Collector(scope), self._known_guards, isolation, import_only
        )
        self._installations: dict[str, object] = {}
        self._scanned = time.time()
        self._own_writes: Counter[str] = Counter()

    @property
    def warnings(self) -> list[str]:
        failed = (plugin for plugin in self.plugins.values() if plugin.state == "failed")
        return [plugin.describe()["reason"] or "" for plugin in failed]

    @property
    def keeping_daemon_up(self) -> list[str]:
        """The configured plugins that have work without any client."""
        return [f"the plugin {name}" for name, each in self.plugins.items() if each.keeps_daemon_up]

    async def census(self) -> tuple[dict[str, int], list[Any]]:
        """Return the Host's counts and items, with each worker and what its plugin holds there."""
        inside: dict[int, list[dict[str, Any]]] = {}

        async def ask(number: int, worker: Worker) -> None:
            inside[number] = await worker.census()

        workers = {each.number: each.worker for each in self._generations() if each.worker}
        async with anyio.create_task_group() as asking:
            for number, worker in workers.items():
                asking.start_soon(ask, number, worker)
        items = []
        for item in self._scope.kernel.census()["items"]:
            found = workers.get(item["generation"])
            if found and (item["kind"], item["name"]) == ("scope", SCOPE_NAME):
                items += inside.pop(item["generation"], [])
                name = f"pid {found.pid}" if found.pid else "not running"
                item |= {"kind": "worker", "name": name, "memory_mb": found.memory_mb}
            items.append(item)
        return Counter(item["kind"] for item in items), items

    def is_active(self, name: str) -> bool:
        return name in self.plugins and self.plugins[name].state == "active"

    async def start(self, core: RuntimeBridge) -> None:
        """Load the installed and configured plugins, and follow config.toml from then on."""
        core.listen("service.waiting", self._on_waiting)
        core.listen("config.changed", self._on_config_changed)
        self._scope.defer(self._forget_fresh_imports)
        Watchdog(
            self._scope, lambda: [each.scope for each in self._generations() if not each.worker]
        ).start()
        self._installations = _installations(self._discover())
        own = {name for name, each in self.plugins.items() if is_built_in(each.source)}
        with anyio.move_on_after(_BUILT_IN_TIMEOUT) as time_limit:

            async def follow(name: str) -> None:
                await self._follow_config(name)
                own.discard(name)
                timeout = _BUILT_IN_TIMEOUT if own else START_TIMEOUT
                time_limit.deadline = anyio.current_time() + timeout

            async with anyio.create_task_group() as starting:
                for name in {**self.plugins, **self._config.current.plugins}:
                    starting.start_soon(follow, name)
        for plugin in self.plugins.values():
            if is_built_in(plugin.source) and plugin.state != "unloaded":
                plugin.expect_guards()  # only now, since reading their code would slow each start

    def by_hand(self) -> dict[str, str | None]:
        """The plugins that run because somebody asked, each with its path if it has one."""
        return {
            name: str(each.source.path) if isinstance(each.source, PathSource) else None
            for name, each in self.plugins.items()
            if each.by_hand
        }

    async def bring_back(self, plugins: Mapping[str, str | None]) -> None:
        """Load what `by_hand` gave in the last process. A plugin's state shows any failure."""

        async def load(name: str, path: str | None) -> None:
            with suppress(HostError):
                plugin = self._known(name, PathSource(Path(path))) if path else self.named(name)
                plugin.asked_for = True
                if path:
                    plugin.source = PathSource(Path(path))
                await plugin.load(again=plugin.state == "active")

        async with anyio.create_task_group() as loading:
            for name, path in plugins.items():
                loading.start_soon(load, name, path)

    def guards(self) -> dict[str, list[Guard]]:
        """Each plugin's hooks that the next process must not go on without."""
        return {name: guards for name, each in self.plugins.items() if (guards := each.guards)}

    def keep_gate_closed(self, guards: Mapping[str, list[Guard]]) -> None:
        """Take what `guards` gave in the last process, for the plugins that are not back."""
        for name, plugin in self.plugins.items():
            if plugin.state not in ("active", "unloaded"):
                plugin.keep_gate_closed(guards.get(name, []))

    def list_plugins(self) -> protocol.Plugins:
        """Every known plugin with its state and the reason for it, and the Host's Python."""
        plugins = [plugin.describe() for _, plugin in sorted(self.plugins.items())]
        return {"plugins": plugins, "python": sys.executable}

    async def load(
        self, caller: Caller, name: str | None = None, path: Path | None = None
    ) -> protocol.Plugin:
        """Load an installed plugin by `name`, or a .py file or a package by absolute `path`."""
        plugin = self.chosen(name, path)
        plugin.asked_for |= plugin.state != "active"
        await plugin.load(again=False, by=caller.name)
        return plugin.describe()

    async def reload(self, caller: Caller, name: str) -> protocol.Plugin:
        """Switch to the plugin's newest code. If that fails, the old code goes on serving."""
        plugin = self.named(name)
        record = isinstance(plugin.source, PackageSource) and self._packages.plugins().get(name)
        if record:
            plugin.source = PackageSource(self._packages.folder, record)
        await plugin.load(again=True, by=caller.name)
        return plugin.describe()

    async def unload(self, caller: Caller, name: str) -> protocol.Problems:
        """Cancel the plugin's calls, and end all that it owns. Returns what did not end cleanly."""
        problems = await self.named(name).unload(by=caller.name)
        return {"problems": [str(problem) for problem in problems]}

    def watch(self, caller: Caller, name: str) -> protocol.Plugin:
        """While this connection lasts, reload a plugin on each save, and send plugin.changed."""
        plugin = self.named(name)
        ReloadWatch(plugin, caller, self._admission)
        return plugin.describe()

    async def rescan(self, caller: Caller) -> protocol.RescannedPlugins:
        """Load, reload or unload the plugins whose packages have been installed or removed."""
        present = self._discover()
        before, self._installations = self._installations, _installations(present)
        changed = sorted({name for name, _ in before.items() ^ self._installations.items()})
        plugins = [self.plugins[name] for name in changed if name in self.plugins]
        for plugin in plugins:
            if plugin.name in present:
                plugin.source, plugin.asked_for = present[plugin.name], False
                await self._follow_config(plugin.name, caller.name)
            elif not isinstance(plugin.source, PathSource):
                self._known_guards.forget(plugin.name)
                await plugin.unload("its package was removed", by=caller.name)
                self.plugins.pop(plugin.name, None)
        await anyio.to_thread.run_sync(self._packages.remove_unused)
        return {"plugins": [plugin.describe() for plugin in plugins]}

    async def settings(self, name: str) -> protocol.PluginSettings:
        """The JSON schema of an active or failed plugin's settings, or null if it has none."""
        return {"schema": await self.named(name).settings_schema()}

    def workers(self) -> protocol.PluginWorkers:
        """Each plugin that runs in a worker, or did until it crashed: its memory and restarts."""
        described = (plugin.describe_worker() for _, plugin in sorted(self.plugins.items()))
        return {"workers": list(filter(None, described))}

    async def check_settings(self, changes: Sequence[Change]) -> None:
        """Raise if these changes to config.toml give a running plugin settings that it refuses."""
        if any(path[0] in ("plugins", "profile", "profiles") for path, _ in changes):
            before, after = self._config.refresh().plugins, self._config.preview(changes).plugins
            for name, plugin in list(self.plugins.items()):
                await plugin.check_settings(before.get(name, {}), after.get(name, {}))

    def write(self, name: str, changes: Sequence[Change], by: str) -> list[Change]:
        """Change a plugin's table, and leave it to the caller to load or unload the plugin.

        Returns the changes that undo it, whose paths also start inside that table.
        """
        self._config.refresh()
        update, undo = self._config.edit([(("plugins", name, *p), v) for p, v in changes], by)
        self._own_writes[name] += f"plugins.{name}" in update["changed"]
        return [(path[2:], value) for path, value in undo]

    async def forget(self, name: str, by: str) -> None:
        """Drop an unloaded plugin. An installed one that its path stood in for takes its place."""
        self._known_guards.forget(name)
        self.plugins.pop(name, None)
        if name in self._discover():
            await self._follow_config(name, by)

    def chosen(self, name: str | None, path: Path | None) -> Plugin:
        """Return the plugin that a request names, by its path if it has one."""
        if path is not None:
            return self.at(name, path)
        if name is None:
            raise InvalidArguments("Give the name of an installed plugin, or a path.")
        return self.named(name)

    def _on_waiting(self, event: Event) -> None:
        if plugin := self.plugins.get(event["owner"].removeprefix("plugin:")):
            plugin.look_again()

    def _on_config_changed(self, event: Event) -> None:
        for key in event["keys"]:
            if not key.startswith("plugins.") or self._scope.closing:
                continue
            name = key.removeprefix("plugins.")
            if event["by"] and self._own_writes[name]:
                self._own_writes[name] -= 1
            else:
                self._scope.spawn(self._follow_config, name, event["by"])

    async def _follow_config(self, name: str, by: str | None = None) -> None:
        """Bring one plugin in line with its table in config.toml. Its state shows any failure."""
        table = self._config.current.plugins.get(name, {})
        try:
            plugin = self._configured(name, table)
        except HostError as error:
            RuntimeBridge(self._scope).log.warning(f"[plugins.{name}] is ignored: {error}")
            return
        with suppress(HostError):
            if not table.get("enabled", True):
                await plugin.unload(DISABLED, by=by)
            elif isinstance(plugin.source, PathSource) and not (
                "path" in table or plugin.asked_for
            ):
                self._known_guards.forget(name)
                await plugin.unload("config.toml names no path for it", by=by)
            elif isinstance(plugin.source, MissingSource) and not table:
                await plugin.unload("config.toml no longer names it", by=by)
            else:
                if not is_built_in(plugin.source):
                    plugin.expect_guards()
                await plugin.load(again=True, by=by)

    def _configured(self, name: str, table: dict[str, Any]) -> Plugin:
        if "path" not in table:
            if name not in self.plugins and self._known_guards.remembered(name):
                self._known(name, self._installed().get(name, MissingSource(name)))
            plugin = self.named(name)
            if isinstance(plugin.source, PathSource) and not plugin.asked_for:
                # A path may have stood in for an installed plugin.
                plugin.source = self._installed().get(name, plugin.source)
            return plugin
        source = PathSource(self._home / _expanded(table["path"]))
        with suppress(HostError):  # then its import fails, and the plugin shows why
            source = PathSource.at(source.root)
        plugin = self._known(name, source)
        plugin.source = source
        return plugin

    def at(self, name: str | None, path: Path) -> Plugin:
        """Return the plugin for a path, which is not loaded by this."""
        if "\0" in str(path) or not (path := _expanded(path)).is_absolute():
            raise InvalidArguments("The path of a plugin must be absolute.")
        source = PathSource.at(path)
        named_by = path if path.name not in ("__init__.py", "..") else source.root
        plugin = self._known(name or named_by.stem, source)
        if plugin.state in ("unloaded", "failed"):
            plugin.source = source
        elif plugin.source.root != source.root:
            raise Conflict(
                f"A plugin named {plugin.name!r} is loaded from {plugin.source}. Unload it first."
            )
        return plugin

    def named(self, name: str) -> Plugin:
        """Return a known or installed plugin, or raise `NotFound`."""
        if name not in self.plugins:
            self._discover()
        if name not in self.plugins:
            known = ", ".join(sorted(self.plugins))
            raise NotFound(f"There is no plugin {name[:100]!r} (there are: {known}).")
        return self.plugins[name]

    def _known(self, name: str, source: Source) -> Plugin:
        if name not in self.plugins:
            if not _NAME.fullmatch(name):
                raise InvalidArguments("A plugin's name has up to 100 letters, digits and dashes.")
            self.plugins[name] = Plugin(self._context, name, source)
        return self.plugins[name]

    def _installed(self) -> dict[str, InstalledSource]:
        folder, records = self._packages.folder, self._packages.plugins()
        return {**installed(), **{name: PackageSource(folder, records[name]) for name in records}}

    def _discover(self) -> dict[str, InstalledSource]:
        since, self._scanned = self._scanned, time.time()
        follow_path_files(since - 1)  # a file's times come from a coarser clock
        present = self._installed()
        for name, source in present.items():
            with suppress(InvalidArguments):
                if isinstance((plugin := self._known(name, source)).source, MissingSource):
                    plugin.source = source
        return present

    def _generations(self) -> Iterator[Generation]:
        for plugin in list(self.plugins.values()):
            yield from plugin.generations

    def _forget_fresh_imports(self) -> None:
        """Another Host in this process may use an ordinary import, and must not find any other."""
        for generation in self._generations():
            if generation.modules.fresh:
                generation.modules.forget()


def _expanded(path: object) -> Path:
    return Path(os.path.expanduser(str(path)))  # noqa: PTH111 (pathlib raises for an unknown user)


def _installations(sources: dict[str, InstalledSource]) -> dict[str, object]:
    return {name: source.installation for name, source in sources.items()}

"""Reloads a plugin whenever its code is saved."""

from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from runtime_bridge import Caller, HostError
from runtime_bridge.kernel import Stamp, python_files, stamp

from .admission import Admission
from .plugin import Plugin

POLL_INTERVAL = 0.15


class ReloadWatch:
    """Reloads one plugin on each save and tells the caller the result, until the caller leaves."""

    def __init__(self, plugin: Plugin, caller: Caller, admission: Admission) -> None:
        self._plugin = plugin
        self._caller = caller
        self._admission = admission
        self._root = plugin.source.root
        self._handled = self._polled = self._stamps()
        caller.bridge.child(f"watch:{plugin.name}").every(POLL_INTERVAL, self._poll)

    def _poll(self) -> Awaitable[None] | None:
        earlier, self._polled = self._polled, self._stamps()
        settled = self._polled == earlier  # else an editor may be halfway through saving
        if not settled or self._polled == self._handled or self._plugin.state == "unloaded":
            return None
        self._handled = self._polled
        return self._reload()

    async def _reload(self) -> None:
        plugin, refusal = self._plugin, {}
        if not await self._admission.approve_reload(plugin.name, self._root):
            refusal = {"reason": "The reload was not approved."}
        elif self._stamps() != self._handled or plugin.state == "unloaded":
            return  # it is no longer what was approved
        else:
            with suppress(HostError):  # the plugin's `reason` reports it
                await plugin.load(again=True)
        self._caller.notify("plugin.changed", {**plugin.describe(), **refusal})

    def _stamps(self) -> dict[Path, Stamp]:
        return {file: stamp(file) for file in python_files(self._root)}

"""Keeps one runtime registered for each entry and preset, and checks them for `hostd doctor`."""

import shutil
from collections.abc import Mapping
from functools import partial
from importlib import import_module

import anyio.to_thread

from runtime_bridge import Check, Conflict, Handle, HostError, RuntimeBridge, Turn, hookimpl

from .entries import RESERVED, read_entry, tables
from .launch import usable_sandbox
from .pool import HarnessPool
from .presets import catalogue, preset_names
from .resume_points import ResumePoints


class HarnessRuntimes:
    """The runtimes that are registered for the configured harnesses."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        self._pool = HarnessPool(bridge)
        self._resume_points = ResumePoints(bridge)
        self._registered: dict[str, Handle] = {}
        self._remote: set[str] = set()

    def follow_config(self) -> None:
        """Register a runtime for each entry. An invalid entry's turns fail with the cause."""
        names = self._enabled(preset_names()) - set(RESERVED)
        was_remote, self._remote = self._remote, set(filter(self._is_remote, names))
        unchanged = names - (was_remote ^ self._remote)
        for name in self._registered.keys() - unchanged:
            self._registered.pop(name).release()
        for name in names - self._registered.keys():
            runtime = partial(self._run, name)
            try:
                self._registered[name] = self._bridge.add_runtime(
                    name, runtime, keeps_history=name in self._remote
                )
            except Conflict as error:
                self._bridge.log.warning("harness not added", cause=str(error))

    async def _run(self, name: str, turn: Turn) -> None:
        entry = read_entry(self._bridge, name)
        await _import_protocol()
        from .turns import run_turn

        await run_turn(self._bridge, name, entry, turn, self._pool, self._resume_points)

    def _enabled(self, presets: set[str]) -> set[str]:
        entries = tables(self._bridge)
        off = (n for n, t in entries.items() if isinstance(t, dict) and t.get("enabled") is False)
        return (entries.keys() | presets) - set(off)

    def _is_remote(self, name: str) -> bool:
        try:
            return name in tables(self._bridge) and read_entry(self._bridge, name).remote
        except HostError:
            return False

    @hookimpl
    async def hostd_doctor(self, env: Mapping[str, str]) -> list[Check]:
        """Start each harness that has an entry or is installed, all at once."""
        presets, path = catalogue().presets.items(), env.get("PATH")
        installed = {name for name, each in presets if shutil.which(each.command, path=path)}
        checks = {}

        async def check(name: str) -> None:
            checks[name] = await self._check(name, env)

        async with anyio.create_task_group() as tasks:
            for name in self._enabled(installed):
                tasks.start_soon(check, name)
        return [checks[name] for name in sorted(checks)]

    async def _check(self, name: str, env: Mapping[str, str]) -> Check:
        title, edit = f"harness {name}", f"Edit [harnesses.{name}] in config.toml."
        try:
            entry = read_entry(self._bridge, name)
        except HostError as error:
            return Check(title, "error", str(error), edit)
        if name not in self._registered:
            return Check(title, "error", "Another plugin has a runtime of that name.", edit)
        if warnings := entry.warnings():
            return Check(title, "warning", " ".join(warnings), edit)
        if not (entry.remote or await usable_sandbox(self._bridge)):
            return Check(title, "warning", "With no sandbox, each start of it needs an approval.")
        await _import_protocol()
        from .trial import try_harness

        try:
            launch, agent = await try_harness(self._bridge, name, entry, env)
        except HostError as error:
            # Another client may bring the variable, and nobody has asked for a mere preset.
            tolerable = error.kind == "variable_unset" or name not in tables(self._bridge)
            return Check(title, "warning" if tolerable else "error", str(error), edit)
        where = "remote" if entry.remote else "confined"
        reach = f"its model is at {', '.join(launch.model_hosts)}" if launch.model_hosts else ""
        detail = filter(None, (f"{agent or launch.argv[0]} starts", where, reach))
        return Check(title, "ok", ", ".join(detail))


async def _import_protocol() -> None:
    """Importing the protocol's models would stall every other session for half a second."""
    await anyio.to_thread.run_sync(import_module, "acp.schema")

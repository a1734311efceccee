"""Keeps one runtime registered for each entry, and checks the entries for `hostd doctor`."""

import os
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import anyio.to_thread

from runtime_bridge import Check, Conflict, Handle, HostError, RuntimeBridge, Turn, hookimpl

from .entries import RESERVED, read_entry, tables
from .launch import expand, usable_sandbox
from .pool import HarnessPool
from .resume_points import ResumePoints


class Runtimes:
    """The runtimes that are registered for the configured harnesses."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        self._pool = HarnessPool(bridge)
        self._resume_points = ResumePoints(bridge)
        self._registered: dict[str, Handle] = {}
        self._remote: set[str] = set()

    def follow_config(self) -> None:
        """Register a runtime for each entry. An invalid entry's turns fail with the cause."""
        names = tables(self._bridge).keys() - RESERVED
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
        # Importing the protocol's models would stall every other session for half a second.
        await anyio.to_thread.run_sync(import_module, "acp.schema")
        from .turns import run_turn

        await run_turn(self._bridge, name, entry, turn, self._pool, self._resume_points)

    def _is_remote(self, name: str) -> bool:
        try:
            return read_entry(self._bridge, name).remote
        except HostError:
            return False

    @hookimpl
    async def hostd_doctor(self) -> list[Check]:
        return [await self._check(name) for name in tables(self._bridge)]

    async def _check(self, name: str) -> Check:
        title, edit = f"harness {name}", f"Edit [harnesses.{name}] in config.toml."
        try:
            entry = read_entry(self._bridge, name)
        except HostError as error:
            return Check(title, "error", str(error), edit)
        credentials = await self._bridge.require("credentials")
        try:
            argv, env = expand(name, entry, os.environ, credentials, state=Path())
        except HostError as error:  # a client may still bring the variable
            return Check(title, "warning", str(error))
        if not (program := shutil.which(argv[0], path=env.get("PATH"))):
            return Check(title, "error", f"{argv[0]} was not found.", f"Install it. Or: {edit}")
        if name not in self._registered:
            return Check(title, "error", "Another plugin has a runtime of that name.", edit)
        if warnings := entry.warnings():
            return Check(title, "warning", " ".join(warnings), edit)
        if not (entry.remote or await usable_sandbox(self._bridge)):
            return Check(title, "warning", "With no sandbox, each start of it needs an approval.")
        return Check(title, "ok", f"{program}, {'remote' if entry.remote else 'confined'}")

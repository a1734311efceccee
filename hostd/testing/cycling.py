"""`hostd plugin check`: loads and unloads a plugin repeatedly, and finds each leak's line.

A worker reports all that its plugin leaves. For a plugin that runs in the Host, this module asks
the system itself, and looks for code that stays in memory. The process must exit afterwards.
"""

import gc
import os
import re
import typing
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import anyio

from runtime_bridge import HostError, Problem
from runtime_bridge.kernel import Leftovers

from ..home import Home
from ..host import Host

CYCLES = 20

_MAX_ALIKE = 5  # lines for the leaks of one loop
_TIME_TO_RUN = 0.03  # for the tasks and timers that start when a setup ends

Calls = Sequence[tuple[str, Any]]


async def find_leaks(
    home: Path, plugin: str | Path, calls: Calls, tools: Calls
) -> tuple[int, list[str]]:
    """Return the number of cycles run, and the leaks. Raise `HostError` if loading fails."""
    async with Host(Home(home), find_leaks=True) as host:
        host.loader.starter.keep_template(host.kernel.root)
        name = plugin.stem if isinstance(plugin, Path) else plugin
        with suppress(HostError):
            await host.bridge.call("plugin.unload", {"name": name})
        if isinstance(plugin, Path):
            await host.bridge.call("plugin.load", {"name": name, "path": str(plugin)})
        cycler = _Cycler(host, name, calls, tools)
        await cycler.cycle(reload=True)  # what a library sets up only once is no leak
        loaded = host.loader.plugins[name]
        root, cycles = loaded.source.root, 1
        leftovers = Leftovers(root, os.getpid()) if loaded.isolation == "none" else None
        while cycles < CYCLES and not cycler.was_slow:
            await cycler.cycle(reload=False)
            cycles += 1
        problems, held_code = cycler.problems, []
        if leftovers:
            if not problems:  # a stray holds code too, which would only repeat it
                held_code = _code_still_held(root)
            problems += await leftovers.find(problems)
        leaks = _of_one_load(problems, loads=cycles + 1)
        return cycles, [f"{p.site}: {p.kind} {p.name}: {p.message}" for p in leaks] + held_code


def _of_one_load(problems: list[Problem], loads: int) -> list[Problem]:
    """Drop the repeats from other loads, whose names differ in pids, ports and serial numbers."""
    alike: dict[object, list[Problem]] = {}
    for each in problems:
        alike.setdefault((each.site, each.kind, re.sub(r"\d+", "", each.name)), []).append(each)
    counts = (min(round(len(group) / loads) or 1, _MAX_ALIKE) for group in alike.values())
    return [each for group, n in zip(alike.values(), counts, strict=True) for each in group[-n:]]


@dataclass
class _Cycler:
    """Loads, calls and unloads one plugin, and collects the problems that the Host reports."""

    host: Host
    name: str
    calls: Calls
    tools: Calls
    problems: list[Problem] = field(default_factory=list)
    was_slow: bool = False
    """True once something missed its deadline. More cycles would only wait for it again."""

    async def cycle(self, *, reload: bool) -> None:
        host, named = self.host, {"name": self.name}
        loaded = await host.bridge.call("plugin.load", named)
        if loaded["state"] != "active":
            raise HostError(f"The plugin {self.name} does not start: {loaded['reason']}.")
        if reload:
            await host.bridge.call("plugin.reload", named)
        async with host.bridge.child("check") as caller:
            for method, params in self.calls:
                await caller.call(method, params)
        if self.tools:
            await self._call_tools()
        await anyio.sleep(_TIME_TO_RUN)
        started = anyio.current_time()
        await host.bridge.call("plugin.unload", named)
        self.was_slow |= anyio.current_time() - started > host.plugins.supervisor.deadline
        while host.problems:
            problem = host.problems.popleft()
            if problem["owner"] == f"plugin:{self.name}":
                told = problem["kind"], problem["name"], problem["site"], problem["message"]
                self.problems.append(Problem(*told))

    async def _call_tools(self) -> None:
        """Call each tool in a new session, in an empty folder, with nobody to approve."""
        call = self.host.bridge.call
        (workspace := self.host.home.path.with_name("workspace")).mkdir(exist_ok=True)
        created = await call("session.create", {"cwd": str(workspace), "approval_policy": "never"})
        session = {"session_id": created["session_id"]}
        for name, arguments in self.tools:
            result = await call("tool.call", session | {"name": name, "arguments": arguments})
            if result["status"] != "completed":
                raise HostError(
                    f"The call of {name} did not complete ({result['status']}): {result['output']}"
                )
        await call("session.close", session)


def _code_still_held(root: Path) -> list[str]:
    """Report the plugin's functions that stay in memory after it is unloaded.

    One function keeps its whole module alive. So the modules are emptied first, and the functions
    that remain are the ones referenced from outside.
    """
    for clear_cache in getattr(typing, "_cleanups", ()):  # they are bounded, and so no leak
        clear_cache()
    modules = {id(function.__globals__): function.__globals__ for function in _functions_of(root)}
    files = [module.get("__file__") for module in modules.values()]
    if all(files.count(file) <= CYCLES // 2 for file in files):
        return []
    while modules:
        modules.popitem()[1].clear()
    sites = {
        f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}: function"
        f" {function.__name__}: something outside still refers to it, so each load stays in"
        " memory; unregister it in a disposer"
        for function in _functions_of(root)
    }
    return sorted(sites) or [
        f"{root}: something outside keeps the plugin in memory after each unload"
    ]


def _functions_of(root: Path) -> list[FunctionType]:
    gc.collect()
    return [
        each
        for each in gc.get_objects()
        if type(each) is FunctionType and f"{each.__code__.co_filename}/".startswith(f"{root}/")
    ]

"""`hostd plugin check`: loads and unloads a plugin repeatedly, and finds each leak's line.

The Host reports leaked tasks, timers, threads and processes. This module adds what the Host cannot
see: descriptors, other child processes, and code that is still referenced from outside. It installs
an audit hook that cannot be removed, so the process must exit afterwards.
"""

import gc
import os
import sys
import traceback
import typing
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import anyio

from runtime_bridge import HostError

from ..home import Home
from ..host import Host
from ..loader.plugin import Plugin
from ._leaks import held_now

CYCLES = 20

_TIME_TO_RUN = 0.03  # for the tasks and timers that start when a setup ends
_OPENS = {"open": "file", "sqlite3.connect": "file", "socket.__new__": "socket"}
_STARTS_A_CHILD = frozenset({"os.fork", "os.posix_spawn"})

Calls = Sequence[tuple[str, Any]]


async def find_leaks(home: Path, plugin: str | Path, calls: Calls) -> tuple[int, list[str]]:
    """Return the number of cycles run, and the leaks. Raise `HostError` if loading fails."""
    async with Host(Home(home)) as host:
        name = plugin.stem if isinstance(plugin, Path) else plugin
        with suppress(HostError):
            await host.bridge.call("plugin.unload", {"name": name})
        if isinstance(plugin, Path):
            await host.bridge.call("plugin.load", {"name": name, "path": str(plugin)})
        cycler = _Cycler(host, name, calls)
        await cycler.cycle(reload=True)  # what a library sets up only once is no leak
        origins = _Origins(host.loader.plugins[name])
        before, cycles = held_now(), 1
        while cycles < CYCLES and not cycler.was_slow:
            await cycler.cycle(reload=False)
            cycles += 1
        leaks = list(cycler.problems.values())
        if not leaks:  # those hold code and descriptors too, which would only repeat them
            leaks += _code_still_held(origins.root)
        await anyio.sleep(_TIME_TO_RUN)
        gc.collect()
        return cycles, list(dict.fromkeys(leaks + origins.explain_growth(before, bool(leaks))))


class _Cycler:
    """Loads, calls and unloads one plugin, and collects the problems that the Host reports."""

    def __init__(self, host: Host, name: str, calls: Calls) -> None:
        self.problems: dict[tuple[str, str], str] = {}
        self.was_slow = False
        """True once something missed its deadline. More cycles would only wait for it again."""
        self._host = host
        self._name = name
        self._calls = calls

    async def cycle(self, *, reload: bool) -> None:
        host, named = self._host, {"name": self._name}
        loaded = await host.bridge.call("plugin.load", named)
        if loaded["state"] != "active":
            raise HostError(f"The plugin {self._name} does not start: {loaded['reason']}.")
        if reload:
            await host.bridge.call("plugin.reload", named)
        async with host.bridge.child("check") as caller:
            for method, params in self._calls:
                await caller.call(method, params)
        await anyio.sleep(_TIME_TO_RUN)
        await host.bridge.call("plugin.unload", named)
        while host.problems:
            problem = host.problems.popleft()
            if problem["owner"] == f"plugin:{self._name}":
                line = "{site}: {kind} {name}: {message}".format_map(problem)
                self.problems.setdefault((problem["site"], problem["kind"]), line)
                self.was_slow |= problem["abandoned"]


class _Origins:
    """Remembers which of the plugin's lines opened each descriptor, or started a child."""

    def __init__(self, plugin: Plugin) -> None:
        self.root = plugin.source.root
        self._descriptors: dict[tuple[int, str], str | None] = {}
        self._children: dict[str, None] = {}
        self._probe = os.open(os.devnull, os.O_RDONLY)
        sys.addaudithook(self._on_audit_event)

    def explain_growth(self, before: dict[object, str], named_only: bool) -> list[str]:
        leaks = []
        for key, what in held_now().items():
            kind, _, rest = what.partition(" ")
            if key in before or kind not in ("descriptor", "child", "thread"):
                continue
            number, _, target = rest.partition(" ")
            if kind == "descriptor":
                target = target.partition(":[")[0]  # without the number of a socket or pipe
                site = self._descriptors.get((int(number), "file" if "/" in target else target))
                message = f"descriptor of {target}: never closed; use bridge.enter"
            elif kind == "child":
                site = next(iter(self._children), None)
                message = f"process {target}: never ended and reaped; use bridge.open_process"
            else:
                site, message = None, "a thread was left running; stop it in a disposer"
            if site or not named_only:
                leaks.append(f"{site or self.root}: {message}")
        return leaks

    def _on_audit_event(self, event: str, args: tuple[object, ...]) -> None:
        if event in _OPENS:
            with suppress(OSError):  # the event comes first; the lowest free number is the next
                os.close(lowest := os.dup(self._probe))
                self._descriptors[lowest, _OPENS[event]] = self._own_line()
        elif event in _STARTS_A_CHILD and (site := self._own_line()):
            self._children[site] = None

    def _own_line(self) -> str | None:
        for frame, line in traceback.walk_stack(sys._getframe(1)):
            if Path(file := frame.f_code.co_filename).is_relative_to(self.root):
                return f"{file}:{line}"
        return None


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

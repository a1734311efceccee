"""Finds what a plugin has left by asking the system, so that no way of making it is missed.

An audit hook only adds the line that made each thing. Such a hook cannot be removed, so this is for
a process that exits afterwards.
"""

import builtins
import gc
import os
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from .._kernel.resource import Problem

_TIME_TO_END = 0.25  # for what was told to stop, but not waited for
_OPENS = {"open": "file", "sqlite3.connect": "file", "socket.__new__": "socket"}
_STARTS_A_PROCESS = ("os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen")
_STARTS_A_THREAD = ("_thread.start_new_thread", "_thread.start_joinable_thread")
# Python and anyio keep these for the next use, whatever a plugin does.
_POOLED_THREADS = ("AnyIO worker thread", "asyncio_")
_HELPER_PROCESSES = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")
_ADVICE = {
    "descriptor": "never closed; use bridge.enter",
    "thread": "left running; stop it with bridge.defer",
    "process": "never ended and reaped; use bridge.open_process",
}


class _Held(NamedTuple):
    kind: str
    number: int
    target: str = ""
    """What a descriptor refers to."""


class Leftovers:
    """Compares this process, and the processes below `tree`, with how they are now."""

    def __init__(self, root: Path, tree: int) -> None:
        import psutil

        self._root = root
        self._process, self._tree = psutil.Process(), psutil.Process(tree)
        self._probe = os.open(os.devnull, os.O_RDONLY)
        self._opened: dict[tuple[int, str], str | None] = {}
        self._started: list[tuple[str, str, set[_Held]]] = []
        """The kind and the line of each start, and what there was before it."""
        self._looking = False
        self._accepted = self._held()
        sys.addaudithook(self._on_audit_event)

    def ignore_library_imports(self) -> None:
        """Accept what a library makes while it is imported, since no plugin could release that."""
        original, importing = builtins.__import__, threading.Lock()

        def watched(name: str, *args: Any, **kwargs: Any) -> Any:
            is_known = not name or name.partition(".")[0] in sys.modules
            is_relative = kwargs.get("level") or args[3:4] not in ((), (0,))
            if is_known or is_relative or not importing.acquire(blocking=False):
                return original(name, *args, **kwargs)
            before = self._held()
            try:
                return original(name, *args, **kwargs)
            finally:
                self._accepted |= self._held() - before
                importing.release()

        builtins.__import__ = watched

    async def find(self, known: Collection[Problem]) -> list[Problem]:
        """Return a problem for each new descriptor, thread and process, unless it is `known`."""
        gc.collect()
        with anyio.move_on_after(_TIME_TO_END):
            while self._new():
                await anyio.sleep(0.01)
        found = [
            Problem(held.kind, name, self._site(held) or str(self._root), _ADVICE[held.kind])
            for held, name in self._new()
        ]
        threads = {each.name for each in known if each.kind == "stray thread"}
        return [each for each in found if not (each.kind == "thread" and each.name in threads)]

    def _new(self) -> list[tuple[_Held, str]]:
        named = ((held, self._name(held)) for held in sorted(self._held() - self._accepted))
        return [(held, name) for held, name in named if name]

    def _held(self) -> set[_Held]:
        self._looking = True
        try:
            threads = (_Held("thread", each.id) for each in self._process.threads())
            processes = (_Held("process", each.pid) for each in self._tree.children(recursive=True))
            return {*_descriptors(), *threads, *processes}
        finally:
            self._looking = False

    def _name(self, held: _Held) -> str | None:
        """Describe a leftover, or return None if it is not the plugin's or has gone."""
        import psutil

        if held.kind == "thread":
            names = {thread.native_id: thread.name for thread in threading.enumerate()}
            name = names.get(held.number, "of compiled code")
            return None if name.startswith(_POOLED_THREADS) else name
        if held.kind == "descriptor":
            tracker = getattr(sys.modules.get(_HELPER_PROCESSES[0]), "_resource_tracker", None)
            if held.number == getattr(tracker, "_fd", None):
                return None
            sockets = self._process.net_connections()
            ports = {each.fd: f"port {each.laddr.port}" for each in sockets if each.laddr}
            return f"of {ports.get(held.number) or held.target.partition(':[')[0]}"
        with suppress(psutil.Error):
            process = psutil.Process(held.number)
            if process.status() == psutil.STATUS_ZOMBIE:
                return process.name()
            if not any(helper in " ".join(process.cmdline()) for helper in _HELPER_PROCESSES):
                return process.name()
        return None

    def _site(self, held: _Held) -> str | None:
        if held.kind == "descriptor":
            kind = "file" if "/" in held.target else held.target.partition(":")[0]
            return self._opened.get((held.number, kind))
        for kind, site, before in reversed(self._started):
            if kind == held.kind and held not in before:
                return site
        return None

    def _on_audit_event(self, event: str, args: tuple[object, ...]) -> None:
        """Note the plugin's line. An event comes just before what it announces."""
        if self._looking:
            return
        if event in _OPENS:
            with suppress(OSError):  # the lowest free number is the next to be used
                os.close(lowest := os.dup(self._probe))
                self._opened[lowest, _OPENS[event]] = self._own_line()
        elif event in _STARTS_A_PROCESS + _STARTS_A_THREAD and (site := self._own_line()):
            kind = "process" if event in _STARTS_A_PROCESS else "thread"
            self._started.append((kind, site, self._held()))

    def _own_line(self) -> str | None:
        for frame, line in traceback.walk_stack(sys._getframe(1)):
            if f"{frame.f_code.co_filename}/".startswith(f"{self._root}/"):
                return f"{frame.f_code.co_filename}:{line}"
        return None


def _descriptors() -> Iterator[_Held]:
    for entry in list(Path("/dev/fd").iterdir()):
        with suppress(OSError):  # such as the listing's own
            yield _Held("descriptor", int(entry.name), str(entry.readlink()))

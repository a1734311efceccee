"""Notices the threads and processes that a plugin starts behind its bridge's back.

Python has no hook that sees them all, so three constructors are wrapped. That shows what comes
through `threading`, `subprocess` and asyncio, and not a bare `os.fork` or a C library's threads.
"""

from __future__ import annotations

import asyncio.subprocess
import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .loop import LEAKED, Polled, stray_site, watched_scope

if TYPE_CHECKING:
    from .._kernel.scope import Scope

_LOOK_EVERY = 0.01
_LOOKS = 25  # what has been told to stop, but was not waited for, gets this long
_POOLS = ("anyio", "asyncio", "concurrent", "runtime_bridge")


class _Lingering(Polled):
    _released = False

    def release(self) -> None:
        if not self._released:
            self._released = True
            self._look(_LOOKS, self._overdue)

    def _look(self, times: int, give_up: Callable[[], None]) -> None:
        if self.end_if_gone():
            return
        if times:
            self.scope.kernel.call_later(_LOOK_EVERY, self._look, times - 1, give_up)
        else:
            give_up()

    def _overdue(self) -> None:
        raise NotImplementedError


class StrayThread(_Lingering):
    def __init__(self, scope: Scope, thread: threading.Thread) -> None:
        super().__init__(scope, "stray thread", thread.name, stray_site(scope))
        self._thread = thread

    def _gone(self) -> bool:
        return not self._thread.is_alive()

    def _overdue(self) -> None:
        self._report(f"{LEAKED}, and nothing can stop a thread; end it in a disposer")
        self._end()


class StrayProcess(_Lingering):
    def __init__(self, scope: Scope, child: subprocess.Popen[Any] | asyncio.subprocess.Process):
        super().__init__(scope, "stray process", f"pid {child.pid}", stray_site(scope))
        if isinstance(child, subprocess.Popen) and isinstance(child.args, list | tuple):
            program = os.path.basename(os.fsdecode(child.args[0]))  # noqa: PTH119
            self.name = f"{program} ({self.name})"
        self._child = child

    def _gone(self) -> bool:
        if isinstance(self._child, subprocess.Popen):
            self._child.poll()
        return self._child.returncode is not None

    def _overdue(self) -> None:
        self._report(f"{LEAKED}; use bridge.open_process")
        kill_descendants(self._child.pid)
        with suppress(OSError):
            self._child.kill()
        self._look(_LOOKS, self._end)


def kill_descendants(pid: int) -> None:
    """Those that can still be traced to it: only a keeper can follow a double fork."""
    import psutil

    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()


@functools.cache
def watch_threads_and_processes() -> None:
    """Once, and for good: outside a plugin's context the wrappers do nothing."""
    _notice(threading.Thread, "start", StrayThread, unless_by=_POOLS)
    _notice(subprocess.Popen, "__init__", StrayProcess, unless_by=("asyncio", "runtime_bridge"))
    _notice(asyncio.subprocess.Process, "__init__", StrayProcess, unless_by=())


def _notice(
    owner: type, method: str, as_stray: Callable[[Scope, Any], Polled], unless_by: tuple[str, ...]
) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def noticing(self: object, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if (scope := watched_scope()) and caller not in unless_by:
            kernel, stray = scope.kernel, as_stray(scope, self)
            with suppress(RuntimeError):  # its Host's loop has closed
                kernel.loop.call_soon_threadsafe(
                    kernel.watch.adopt, stray, context=kernel.context.copy()
                )

    setattr(owner, method, noticing)

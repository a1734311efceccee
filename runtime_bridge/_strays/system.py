"""Detects the threads and processes that a plugin starts without its bridge.

Python has no hook that sees them all, so three methods are wrapped. That covers `threading`,
`subprocess` and asyncio, but not a bare `os.fork` or a C library's threads.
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

from .loop import LEAKED, LoopWatch, Polled, stray_site, watched_scope

if TYPE_CHECKING:
    from .._kernel.scope import Scope

_POLL_INTERVAL = 0.01
_POLLS = 25  # time to finish, for a stray that was told to stop but not waited for
_POOLS = ("anyio", "asyncio", "concurrent", "runtime_bridge")


class _SystemStray(Polled):
    """A stray thread or process, which gets a short time to end before it is reported."""

    _released = False

    def release(self) -> None:
        if not self._released:
            self._released = True
            self._wait_until_gone(_POLLS, self._overdue)

    def _wait_until_gone(self, times: int, give_up: Callable[[], None]) -> None:
        self.poll()
        if self.ended:
            return
        if times:
            self.scope.supervisor.call_later(
                _POLL_INTERVAL, self._wait_until_gone, times - 1, give_up
            )
        else:
            give_up()

    def _overdue(self) -> None:
        raise NotImplementedError


class StrayThread(_SystemStray):
    """A thread that a plugin started. It can only be reported."""

    def __init__(self, scope: Scope, thread: threading.Thread) -> None:
        super().__init__(scope, "stray thread", thread.name, stray_site(scope))
        self._thread = thread

    def _gone(self) -> bool:
        return not self._thread.is_alive()

    def _overdue(self) -> None:
        self._report(f"{LEAKED}; a thread cannot be killed, so stop it with bridge.defer")
        self._end()


class StrayProcess(_SystemStray):
    """A process that a plugin started without its bridge. It is reported and killed."""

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
        self._wait_until_gone(_POLLS, self._end)


def kill_descendants(pid: int) -> None:
    """Kill the descendants of a process, except those that left its tree by a double fork."""
    import psutil

    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()


@functools.cache
def watch_threads_and_processes() -> None:
    """Install the wrappers, once and permanently. Outside a plugin's context they do nothing."""
    _wrap(threading.Thread, "start", StrayThread, unless_by=_POOLS)
    _wrap(subprocess.Popen, "__init__", StrayProcess, unless_by=("asyncio", "runtime_bridge"))
    _wrap(asyncio.subprocess.Process, "__init__", StrayProcess, unless_by=())


def _wrap(
    owner: type, method: str, as_stray: Callable[[Scope, Any], Polled], unless_by: tuple[str, ...]
) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapper(self: object, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if (scope := watched_scope()) and caller not in unless_by:
            loop, context = scope.supervisor.loop, scope.supervisor.context.copy()
            stray = as_stray(scope, self)
            with suppress(RuntimeError):  # its Host's loop has closed
                loop.call_soon_threadsafe(lambda: LoopWatch.of(loop).adopt(stray), context=context)

    setattr(owner, method, wrapper)

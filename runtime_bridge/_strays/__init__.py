"""Leak detection: finds the tasks, timers, threads and processes that bypass a plugin's bridge.

Each becomes a *stray* of the plugin's scope. The census lists it, and if it is still running when
everything else has closed, it is ended and reported. This patches the event loop and parts of the
standard library. Nothing else depends on it: a Host that skips `detect_strays` is not patched.
"""

from functools import partial

from .._kernel.scope import Scope
from .loop import LoopWatch
from .system import watch_threads_and_processes


def detect_strays(root: Scope) -> None:
    """Watch the plugins below `root` until it closes."""
    watch = LoopWatch.of(root.supervisor.loop)
    root.defer(partial(watch.detach, root))
    watch.attach(root)
    watch_threads_and_processes()

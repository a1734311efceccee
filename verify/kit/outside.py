"""What the system says that a process holds, so that the census is not its own judge.

psutil reads it from /proc on Linux.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True, slots=True)
class Footprint:
    descriptors: int
    threads: int
    descendants: int
    rss_mib: float


def footprint(pid: int) -> Footprint:
    process = psutil.Process(pid)
    rss_mib = round(process.memory_info().rss / 2**20, 2)
    return Footprint(process.num_fds(), process.num_threads(), len(descendants(pid)), rss_mib)


def descendants(pid: int) -> dict[int, str]:
    """The command line of every process below `pid`, zombies included."""
    found = {}
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found[child.pid] = "zombie" if not alive(child.pid) else " ".join(child.cmdline())
    return found


def alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition: Callable[[], object], seconds: float = 20.0) -> bool:
    """Poll for what sends no event. False if it has not come true in time."""
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            return False
        time.sleep(0.01)
    return True

"""Finds leaks by asking the event loop and the operating system, not the Host's own census."""

import asyncio
import os
import stat
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import psutil

_SETTLE_SECONDS = 2.0
_POOLED_THREADS = ("AnyIO worker thread", "asyncio_", "pytest_timeout")


@asynccontextmanager
async def assert_no_leaks(settle: float = _SETTLE_SECONDS) -> AsyncIterator[None]:
    """Fail if the block leaves a task, timer, thread, descriptor or child process behind.

    Anything that is still closing gets `settle` seconds to finish.
    """
    before = held_now()
    yield
    give_up = anyio.current_time() + settle
    while left := [what for key, what in held_now().items() if key not in before]:
        if anyio.current_time() > give_up:
            raise AssertionError("left behind:\n  " + "\n  ".join(left))
        await anyio.sleep(0.01)


def held_now() -> dict[object, str]:
    """Return each task, timer, thread, descriptor and child process, with a description."""
    held: dict[object, str] = {}
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        if "TestRunner" not in getattr(task.get_coro(), "__qualname__", ""):
            held[task] = f"task {task!r}"
    for timer in getattr(asyncio.get_running_loop(), "_scheduled", ()):
        if not timer.cancelled():
            held[timer] = f"timer {timer!r}"
    for thread in threading.enumerate():
        if not thread.name.startswith(_POOLED_THREADS):
            held[thread] = f"thread {thread.name}"
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):  # such as the listing's own
            status = os.fstat(int(descriptor.name))
            target = descriptor.readlink() if descriptor.is_symlink() else ""
            held[int(descriptor.name), stat.S_IFMT(status.st_mode)] = (
                f"descriptor {descriptor.name} {target}"
            )
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            held["child", child.pid] = f"child {child.pid} {child.name()}"
    return held

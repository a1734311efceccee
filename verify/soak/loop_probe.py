"""A plugin that measures how long the Host's loop is held, in the CPU time of its thread.

Wall time would also count what other programs take from a loaded machine.
"""

import asyncio
import os
import signal
import time
import traceback
from types import FrameType
from typing import Any

from runtime_bridge import RuntimeBridge, hookimpl

_SAMPLE_SECONDS = 0.03


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    longest: dict[str, Any] = {"held_ms": 0, "at": []}
    samples: list[str] = []

    def sample(_: int, frame: FrameType | None) -> None:
        stack = (code for code, _ in traceback.walk_stack(frame))
        names = [each.f_code.co_qualname for each in stack]
        samples.append(" < ".join(names[:7]))

    async def watch() -> None:
        while True:
            samples.clear()
            before = time.thread_time()
            await asyncio.sleep(0.001)
            if (held := round((time.thread_time() - before) * 1_000)) > longest["held_ms"]:
                longest.update(held_ms=held, at=list(dict.fromkeys(samples))[:6])

    async def take() -> dict[str, Any]:
        """The longest hold since the last call, and where the loop was during it."""
        await asyncio.sleep(0.005)
        found = {**longest, "pid": os.getpid()}
        longest.update(held_ms=0, at=[])
        return found

    def hold(seconds: float) -> None:
        """Keep the loop busy, to show that this is noticed."""
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass

    signal.signal(signal.SIGVTALRM, sample)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
    bridge.defer(lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0))
    bridge.spawn(watch)
    bridge.add_method("probe.take", take)
    bridge.add_method("probe.hold", hold)

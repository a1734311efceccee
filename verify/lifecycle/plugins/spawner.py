"""Starts a child and waits for its first line; or starts a resource that arrives too late."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from runtime_bridge import RuntimeBridge, hookimpl


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    async def spawn(script: str, grace: float, wait: bool) -> int:
        process = await bridge.open_process(["sh", "-c", script], grace=grace)
        assert process.stdout
        await process.stdout.receive()
        if wait:
            await process.aclose()
        return process.pid

    @asynccontextmanager
    async def slow_to_start() -> AsyncIterator[None]:
        with anyio.CancelScope(shield=True):
            await bridge.call("latch.wait", {"name": "start"})
        with Path(os.devnull).open():
            yield
        await bridge.call("latch.open", {"name": "closed"})

    async def start_slowly() -> None:
        await bridge.enter(slow_to_start())

    bridge.add_method("spawner.spawn", spawn)
    bridge.add_method("spawner.start_slowly", start_slowly)

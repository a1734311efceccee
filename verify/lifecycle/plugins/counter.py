"""Answers with its generation, and holds one of each cheap thing. `fault` makes it misbehave."""

import contextvars
import os
import sys
import threading
from pathlib import Path

import anyio
from pydantic import BaseModel

from runtime_bridge import RuntimeBridge, current_bridge, hookimpl

BALLAST = bytearray(b"x") * 100_000
"""Makes it plain in the RSS if old modules are not freed."""


class Settings(BaseModel):
    fault: str = ""


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    fault = bridge.settings(Settings).fault

    async def generation() -> int:
        """The generation that answers."""
        await anyio.sleep(0.002)  # so that each switch finds calls running
        if fault == "failed call" and bridge.generation % 2:
            raise RuntimeError("on purpose")
        return -bridge.generation if fault == "going backwards" else bridge.generation

    bridge.add_method("counter.generation", generation)
    bridge.add_tool("generation", generation)
    bridge.listen("turn.started", print)
    bridge.every(3600, print)
    bridge.spawn(anyio.sleep_forever)
    await bridge.enter(Path(os.devnull).open())  # noqa: SIM115
    contextvars.Context().run(_leak, fault)  # in no scope, where the Host cannot see it


def _leak(fault: str) -> None:
    match fault:
        case "descriptor":
            os.open(os.devnull, os.O_RDONLY)
        case "thread":
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        case "child":
            os.posix_spawnp("true", ["true"], {})
        case "memory":
            vars(sys).setdefault("leaked", []).append(BALLAST * 10)
        case "timer":
            current_bridge().every(3600, print)

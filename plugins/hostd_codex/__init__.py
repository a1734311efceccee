"""The Codex runtime: the real `codex app-server` does a turn's work, under the Host's gate.

    turn ─► runtime ─► pool ─► server ◄─► thread ─► actions ─► gate
                                            └─► gateway ─► hostd's providers  (or login ─► OpenAI)

Codex keeps nothing between turns. Each one gets a new, ephemeral thread, filled from the surface.
"""

import anyio.to_thread

from runtime_bridge import Check, RuntimeBridge, hookimpl

from . import doctor
from .leftovers import clean_up_after_killed_hosts
from .runtime import Codex
from .settings import Settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    if any(bridge.data_dir.iterdir()):
        await anyio.to_thread.run_sync(clean_up_after_killed_hosts, bridge.data_dir)
    bridge.add_runtime("codex", Codex(bridge, bridge.settings(Settings)).run, gated=True)


@hookimpl
async def hostd_doctor(bridge: RuntimeBridge) -> list[Check]:
    return [await doctor.check(bridge)]

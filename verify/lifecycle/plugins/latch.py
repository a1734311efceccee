"""Named latches, by which a script decides when another plugin's code goes on."""

from collections import defaultdict

import anyio

from runtime_bridge import RuntimeBridge, hookimpl


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    latches: defaultdict[str, anyio.Event] = defaultdict(anyio.Event)

    async def wait(name: str) -> None:
        latches[f"at {name}"].set()
        with anyio.CancelScope(shield=True):
            await latches[name].wait()

    async def reached(name: str) -> None:
        await latches[f"at {name}"].wait()

    bridge.add_method("latch.wait", wait)
    bridge.add_method("latch.reached", reached)
    bridge.add_method("latch.open", lambda name: latches[name].set())

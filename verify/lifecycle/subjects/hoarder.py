"""Takes more memory than it is allowed, in a call."""

import anyio

from runtime_bridge import hookimpl

HOARD = []


@hookimpl
def hostd_setup(bridge):
    async def use():
        HOARD.append(b"x" * (300 << 20))
        await anyio.sleep_forever()

    bridge.add_method("hoarder.use", use)

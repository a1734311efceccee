"""Jobs: tasks that agents do unattended, from a queue on this machine or a fleet's on Temporal."""

from importlib import import_module

import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge, hookimpl

from .backend import JobQueue
from .checkout import Checkouts
from .local import LocalQueue
from .methods import JobMethods
from .schedules import ScheduleMethods
from .settings import Settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    if (await bridge.call("host.info"))["private"]:
        return
    settings = bridge.settings(Settings)
    audit = await bridge.require("audit")
    checkouts = Checkouts(settings, await bridge.require("policy"), audit)
    backend: JobQueue
    if settings.temporal:
        backend = await _join_fleet(bridge, settings, checkouts)
    else:
        bridge.restart_on_reload()  # one generation at a time takes from the queue
        backend = LocalQueue(bridge, checkouts, settings, await bridge.require("environments"))
    JobMethods(bridge, backend, audit)
    ScheduleMethods(bridge, backend, audit)
    bridge.every(900, checkouts.prune)


async def _join_fleet(bridge: RuntimeBridge, settings: Settings, checkouts: Checkouts) -> JobQueue:
    try:  # in a thread, since it takes long enough to hold up turns
        await anyio.to_thread.run_sync(import_module, f"{__name__}.fleet")
    except ImportError:
        raise HostError("Install the `fleet` extra: make install EXTRAS=local,fleet") from None
    from .fleet import join

    return await join(bridge, settings, checkouts)

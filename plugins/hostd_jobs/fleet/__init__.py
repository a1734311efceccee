"""The back end for many machines: jobs are Temporal's workflows, and each Host is a worker."""

from runtime_bridge import RuntimeBridge

from ..checkout import Checkouts
from ..settings import Settings
from .connection import TemporalConnection
from .queue import FleetQueue
from .worker import FleetWorker


async def join(bridge: RuntimeBridge, settings: Settings, checkouts: Checkouts) -> FleetQueue:
    """Return the fleet's queue, and start a worker unless `concurrency` is 0."""
    connection = TemporalConnection(
        settings, await bridge.require("credentials"), await bridge.require("audit")
    )
    bridge.defer(connection.close)
    bridge.add_hooks(connection)
    if settings.concurrency:
        handed_over = (await bridge.require("environments")).setdefault("jobs:fleet", {})
        FleetWorker(bridge, connection, settings, checkouts, handed_over)
        await bridge.subscribe("host.keep_alive", {"reason": "a fleet's worker"}, lambda _: None)
    return FleetQueue(connection, settings)

"""Warm app-servers, each lent to one turn at a time.

Ending a server ends its whole process tree, and harms no other turn. That is the only sure way to
stop what Codex started, so a server returns to the pool only from a turn that left nothing running.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from runtime_bridge import Handle, RuntimeBridge

from .gateway import ModelEndpoint
from .server import AppServer, ServerCommand, ServerFailed
from .settings import Settings


@dataclass(eq=False, slots=True)
class Lease:
    """A running server, lent to one turn. Set `reusable` to return it to the pool."""

    launch: ServerCommand
    server: AppServer
    endpoint: ModelEndpoint
    reusable: bool = False


async def start_server(owner: RuntimeBridge, launch: ServerCommand, settings: Settings) -> Lease:
    """Start an app-server in a new child scope of `owner`."""
    server = AppServer(owner.child("server"), settings.silence_seconds)
    endpoint = ModelEndpoint(server)
    async with _stopped_on_error(server):
        await server.start(launch if launch.login else await endpoint.open(launch))
    return Lease(launch, server, endpoint)


@asynccontextmanager
async def _stopped_on_error(server: AppServer) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await server.stop()
        raise


class AppServerPool:
    """Lends app-servers to turns, up to `max_servers`, and keeps a few idle ones running."""

    def __init__(self, bridge: RuntimeBridge, settings: Settings) -> None:
        self._bridge = bridge
        self._settings = settings
        self._places = anyio.Semaphore(settings.max_servers)
        self._warm: dict[Lease, Handle] = {}

    @property
    def full(self) -> bool:
        return self._places.value == 0

    @asynccontextmanager
    async def lease(self, launch: ServerCommand) -> AsyncIterator[Lease]:
        async with self._places:
            lease = await self._take_warm(launch) or await start_server(
                self._bridge, launch, self._settings
            )
            lease.reusable = False
            try:
                yield lease
            finally:
                if not (lease.reusable and self._keep_warm(lease)):
                    await lease.server.stop()

    async def _take_warm(self, launch: ServerCommand) -> Lease | None:
        """Take an idle server with the same command, if it still answers a ping."""
        self._forget_ended()
        lease = next((each for each in reversed(self._warm) if each.launch == launch), None)
        if not lease:
            return None
        self._warm.pop(lease).release()
        with suppress(ServerFailed):
            async with _stopped_on_error(lease.server):
                await lease.server.ping()
            return lease
        return None

    def _keep_warm(self, lease: Lease) -> bool:
        bridge = lease.server.bridge
        if bridge.closed or not self._settings.warm_servers:
            return False
        self._forget_ended()
        if len(self._warm) == self._settings.warm_servers:
            next(iter(self._warm)).server.bridge.release()
        self._warm[lease] = bridge.after(self._settings.idle_seconds, bridge.release)
        return True

    def _forget_ended(self) -> None:
        for lease in [lease for lease in self._warm if lease.server.bridge.closed]:
            del self._warm[lease]

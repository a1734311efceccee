"""One running copy of a server: starts it, restarts it, and lets calls wait for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import anyio

from runtime_bridge import HostError, InternalError, RuntimeBridge

from .catalog import Catalog
from .launch import Lost, ServerLaunch, import_sdk

if TYPE_CHECKING:
    from .connection import McpConnection

State = Literal["starting", "ready", "restarting", "failed", "needs_login"]

BACKOFF = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Seconds before each restart. The sequence starts over once a server has run `STEADY_AFTER`."""
STEADY_AFTER = 60.0


class Instance:
    """One running copy of a server, restarted when its connection is lost.

    `prepare` is called at each start. `previous` is closed first, since it may hold a port or a
    lock.
    """

    def __init__(
        self,
        bridge: RuntimeBridge,
        prepare: Callable[[], ServerLaunch],
        on_change: Callable[[Catalog | None], None],
        previous: RuntimeBridge | None,
    ) -> None:
        self.bridge = bridge
        self.state: State = "starting"
        self.error: str | None = None
        self.connection: McpConnection | None = None
        self.since = self.last_used = anyio.current_time()
        self.calls = 0
        self._prepare = prepare
        self._on_change = on_change
        self._changed = anyio.Event()
        bridge.spawn(self._supervise, previous)

    @property
    def given_up(self) -> bool:
        return self.state in ("failed", "needs_login")

    async def started(self) -> None:
        """Wait until the first start has succeeded or failed, or this instance is closed."""
        while self.state == "starting":
            await self._changed.wait()

    async def settled(self) -> None:
        """Wait until the instance is connected or has given up, through any restarts."""
        while not (self.given_up or (self.connection and not self.connection.lost)):
            await self._changed.wait()

    async def _supervise(self, previous: RuntimeBridge | None) -> None:
        try:
            if previous:
                await previous.aclose()
            await self._keep_running()
        except HostError as error:
            self._become("needs_login" if error.kind == "login_needed" else "failed", str(error))
        except Exception as error:
            self._become("failed", str(InternalError.logged(error)))
        finally:
            if not self.given_up:
                self._become("failed", "It was stopped.")

    async def _keep_running(self) -> None:
        pauses = iter(BACKOFF)
        while True:
            async with self.bridge.child("connection") as bridge:
                try:
                    await self._run(bridge, self._prepare())
                except Lost as error:
                    if self.state == "starting":  # it has never worked, so retrying will not help
                        raise
                    if self.state == "ready" and anyio.current_time() - self.since > STEADY_AFTER:
                        pauses = iter(BACKOFF)
                    if (pause := next(pauses, None)) is None:
                        raise Lost(f"{error} It was restarted {len(BACKOFF)} times.") from None
                    self._become("restarting", str(error))
            await anyio.sleep(pause or 0)

    async def _run(self, bridge: RuntimeBridge, launch: ServerLaunch) -> None:
        """Serve until the connection is lost, which raises."""
        seconds = launch.entry.startup_timeout_sec
        process = await launch.open_process(bridge) if launch.entry.command else None
        await import_sdk()  # while the process starts
        from .connection import connect

        with anyio.move_on_after(seconds) as startup:
            async with connect(bridge, launch, process) as connection:
                async for catalog in connection.catalogs():
                    startup.deadline = math.inf
                    self.connection = connection
                    self._become("ready", None, catalog)
        raise Lost(
            f"It did not answer within {seconds:g} s. If it is slow to start, raise its"
            " `startup_timeout_sec`."
        )

    def _become(self, state: State, error: str | None, catalog: Catalog | None = None) -> None:
        if state != self.state:
            self.since = anyio.current_time()
        if state != "ready":
            self.connection = None
        self.state, self.error = state, error
        self._changed.set()
        self._changed = anyio.Event()
        if not self.bridge.closed:
            self._on_change(catalog)

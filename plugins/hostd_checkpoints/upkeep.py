"""Keeps the record in step with the sessions, and frees its space."""

import time
from contextlib import suppress
from dataclasses import dataclass

import anyio
import anyio.to_thread

from runtime_bridge import Event, NotFound, RuntimeBridge

from .legacy import Migration
from .objects import Objects
from .past import turns_in_log
from .record import Record


@dataclass(frozen=True, slots=True)
class Upkeep:
    """The listeners and timers that share and delete checkpoints."""

    bridge: RuntimeBridge
    record: Record
    objects: Objects
    migration: Migration
    keep_days: float
    in_order: anyio.Lock
    """A fork must get its share before the original's deletion is handled."""

    async def session_forked(self, event: Event) -> None:
        if not self.record.exists:
            return
        async with self.in_order:
            with suppress(NotFound):  # it has been deleted already
                fork = {"session_id": event["session_id"]}
                created = (await self.bridge.call("session.events", fork))["events"][0]
                turns = await turns_in_log(self.bridge, event["session_id"])
                inherited = self.record.turns(created["forked_from"], turns).values()
                self.record.share(event["session_id"], [action.name for action in inherited])

    async def session_deleted(self, event: Event) -> None:
        async with self.in_order:
            removed = self.record.exists and self.record.remove_session(event["session_id"])
        if removed:
            await self._free_space()

    async def prune(self) -> None:
        if self.record.exists:
            self.record.remove_older(time.time() - self.keep_days * 86_400)
            await self._free_space()

    async def _free_space(self) -> None:
        async with self.objects.in_use(alone=True):
            await self.migration.remove_unused()
            await self.objects.prune(await anyio.to_thread.run_sync(set, self.record.versions()))

"""Keeps the record in step with the sessions, and frees its space."""

import time
from contextlib import suppress
from dataclasses import dataclass

import anyio.to_thread

from runtime_bridge import Event, NotFound, RuntimeBridge, ScopeClosed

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

    def session_forked(self, event: Event) -> None:
        """Share every turn without waiting, since either session may be deleted at any moment."""
        if self.record.exists:
            shared = self.record.share_turns(event["forked_from"], event["session_id"])
            self.bridge.spawn(self._release_left_out, event["session_id"], shared)

    async def session_deleted(self, event: Event) -> None:
        if self.record.exists and self.record.remove_session(event["session_id"]):
            await self._free_space()

    async def prune(self) -> None:
        if self.record.exists:
            self.record.remove_older(time.time() - self.keep_days * 86_400)
            await self._free_space()

    async def _release_left_out(self, fork: str, shared: list[str]) -> None:
        """Give up a fork's share in the turns that came after the point where it forked."""
        with suppress(NotFound, ScopeClosed):  # it has been deleted, or is being deleted
            turns = await turns_in_log(self.bridge, fork)
            left_out = [name for name in shared if name.rpartition("/")[2] not in turns]
            self.record.remove_shares(fork, left_out)
            if not all(map(self.record.action, left_out)):  # the source has been deleted
                await self._free_space()

    async def _free_space(self) -> None:
        async with self.objects.in_use(alone=True):
            await self.migration.remove_unused()
            await self.objects.prune(await anyio.to_thread.run_sync(set, self.record.versions()))

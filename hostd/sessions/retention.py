"""Removes audit records, sessions and spill files once they are older than policy keeps them."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio
import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge
from runtime_bridge.protocol import Pruned

from ..audit.chain import PRUNED
from ..audit.log import last_link
from ..audit.trail import AuditTrail
from ..home import Home
from ..policy.store import PolicyStore
from . import listing
from .log import FILE_NAME
from .session import temp_root

INTERVAL = 3_600.0
DEFAULT_SPILL_DAYS = 7.0

_DAY = 86_400


class Retention:
    """Removes expired data at the start, each hour, and on `audit.prune`."""

    def __init__(
        self, bridge: RuntimeBridge, home: Home, policies: PolicyStore, audit: AuditTrail
    ) -> None:
        self._bridge = bridge
        self._home = home
        self._policies = policies
        self._audit = audit
        self._sweeping = anyio.Lock()

    def start(self) -> None:
        """An on-demand daemon seldom lives for an hour, so each start sweeps too."""
        self._bridge.after(0, self._sweep_quietly)
        self._bridge.every(INTERVAL, self._sweep_quietly)

    async def sweep(self) -> Pruned:
        """Remove now what is older than `[retention]` keeps, and count it by kind."""
        async with self._sweeping:
            policy = self._policies.effective()
            policy.ensure_readable()
            removed = Pruned(audit=0, sessions=0, spill=0)
            if days := policy.days_kept("audit"):
                removed["audit"] = self._prune_audit(_ago(days))
                await self._audit.index.forget_removed()
            if days := policy.days_kept("sessions"):
                removed["sessions"] = await self._prune_sessions(_ago(days))
            if temp_root(self._home.path).is_dir():
                horizon = _ago(policy.days_kept("spill") or DEFAULT_SPILL_DAYS)
                removed["spill"] = await anyio.to_thread.run_sync(self._prune_spills, horizon)
            if any(removed.values()):
                self._audit.note("retention", removed)
            return removed

    async def _sweep_quietly(self) -> None:
        try:
            await self.sweep()
        except (HostError, OSError) as error:
            self._bridge.log.warning("retention skipped", error=str(error))

    def _prune_audit(self, horizon: float) -> int:
        """The chain says where it was cut before it is, so that `verify` tells this from a loss."""
        first_kept = datetime.fromtimestamp(max(horizon, 0), UTC).date().isoformat()
        expired = [file for file in self._audit.log.files() if file.stem < first_kept]
        if expired:
            self._audit.log.ensure_known_format()
        if last := next(filter(None, map(last_link, reversed(expired))), None):
            self._audit.record(PRUNED, through=last.seq, through_hash=last.hash)
        for file in expired:
            file.unlink(missing_ok=True)
        return len(expired)

    async def _prune_sessions(self, horizon: float) -> int:
        removed = 0
        logs = await listing.newest_first(self._home.sessions)
        for session_id in (log.session_id for log in logs if log.modified < horizon):
            with suppress(HostError, OSError):  # another Host has it open, say
                if (self._home.sessions / session_id / FILE_NAME).stat().st_mtime < horizon:
                    await self._bridge.call("session.delete", {"session_id": session_id})
                    removed += 1
        return removed

    def _prune_spills(self, horizon: float) -> int:
        removed = 0
        for file in _spill_files(temp_root(self._home.path)):
            with suppress(OSError):
                if file.lstat().st_mtime < horizon:
                    file.unlink()
                    removed += 1
        return removed


def _spill_files(root: Path) -> Iterator[Path]:
    """The system's temp folder is shared, so no link in it is followed."""
    if not root.is_symlink():
        yield from (file for file in root.glob("*/output-*.log") if not file.parent.is_symlink())


def _ago(days: float) -> float:
    return time.time() - days * _DAY

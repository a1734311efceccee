"""The RPC methods that read the audit record. Each reads in a thread."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import anyio.to_thread
from pydantic import Field

from runtime_bridge import InvalidArguments
from runtime_bridge.protocol import AuditPage, AuditSummary, AuditVerification

from ...audit.log import AuditLog
from ...audit.query import Filter, select, summarize

Text = Annotated[str, Field(max_length=1_000)]
Seq = Annotated[int, Field(ge=0)]


class AuditMethods:
    """Handles `audit.query`, `audit.verify` and `audit.summary`."""

    def __init__(self, log: AuditLog) -> None:
        self._log = log

    async def query(
        self,
        kind: Text | None = None,
        session_id: Text | None = None,
        agent: Text | None = None,
        tool: Text | None = None,
        decision: Text | None = None,
        host: Text | None = None,
        text: Text = "",
        since: Text | None = None,
        until: Text | None = None,
        after: Seq = 0,
        before: Seq | None = None,
        limit: Annotated[int, Field(ge=1, le=1_000)] = 100,
        newest_first: bool = False,
    ) -> AuditPage:
        """A page of records. The first six filters are globs; `after` and `before` take a `seq`."""
        globs = {"kind": kind, "session_id": session_id, "agent": agent}
        globs |= {"tool": tool, "decision": decision, "host": host}
        patterns = [(name, glob) for name, glob in globs.items() if glob is not None]
        wanted = Filter(patterns, text, _in_utc(since) or "", _in_utc(until) or "~", after, before)
        found = select(self._log.files(), wanted, newest_first=newest_first)
        records = await anyio.to_thread.run_sync(lambda: list(islice(found, limit + 1)))
        return {"records": records[:limit], "more": len(records) > limit}

    async def verify(self, after: Seq = 0) -> AuditVerification:
        """Check the chain, and name the first record that was changed or is missing."""
        finding = await anyio.to_thread.run_sync(self._log.verify, after)
        return {
            "ok": finding.problem is None,
            "problem": finding.problem,
            "records": finding.records,
            "seq": finding.last.seq,
            "hash": finding.last.hash,
        }

    async def summary(self, since: Text | None = None, until: Text | None = None) -> AuditSummary:
        """The hosts that were contacted, and the use by day and agent."""
        wanted = Filter(since=_in_utc(since) or "", until=_in_utc(until) or "~")
        return await anyio.to_thread.run_sync(summarize, select(self._log.files(), wanted))


def _in_utc(moment: str | None) -> str | None:
    if moment is None:
        return None
    try:
        parsed = datetime.fromisoformat(moment)
        parsed = parsed.astimezone(UTC) if parsed.tzinfo else parsed
    except (ValueError, OverflowError):
        raise InvalidArguments(
            f"{moment!r} is not a time. Write it as 2030-01-31, or 2030-01-31T09:00Z."
        ) from None
    return parsed.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"

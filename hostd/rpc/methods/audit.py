"""The RPC methods that read the audit record."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo

import anyio
from pydantic import Field

from runtime_bridge import InvalidArguments
from runtime_bridge.protocol import AuditPage, AuditSummary, AuditVerification

from ...audit.index import AuditIndex
from ...audit.log import AuditLog
from ...audit.query import Filter
from ...offload import in_process

Text = Annotated[str, Field(max_length=1_000)]
Seq = Annotated[int, Field(ge=0)]


class AuditMethods:
    """Handles `audit.query`, `audit.verify` and `audit.summary`."""

    def __init__(self, log: AuditLog, index: AuditIndex) -> None:
        self._log = log
        self._index = index
        self._verifying = anyio.Lock()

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
        by: Text | None = None,
        day: Text | None = None,
        secret: Text | None = None,
        time_zone: Text | None = None,
    ) -> AuditPage:
        """A page of records. Filters on fields are globs; `after` and `before` take a `seq`."""
        globs = {"kind": kind, "session_id": session_id, "agent": agent, "by": by}
        globs |= {"tool": tool, "decision": decision, "host": host, "secrets": secret}
        period = _period(since, until, day, _zone(time_zone))
        wanted = Filter(_patterns(globs), text, *period, after, before)
        return await self._index.page(wanted, limit, newest_first=newest_first)

    async def verify(self, after: Seq = 0) -> AuditVerification:
        """Check the chain, and name the first record that was changed or is missing."""
        async with self._verifying:
            finding = await in_process(self._log.verify, after)
        return {
            "ok": finding.problem is None,
            "problem": finding.problem,
            "records": finding.records,
            "seq": finding.last.seq,
            "hash": finding.last.hash,
        }

    async def summary(
        self,
        since: Text | None = None,
        until: Text | None = None,
        day: Text | None = None,
        agent: Text | None = None,
        host: Text | None = None,
        by: Text | None = None,
        time_zone: Text | None = None,
    ) -> AuditSummary:
        """What left the machine, with which secret and who allowed it; the use by day and agent."""
        patterns = _patterns({"agent": agent, "host": host, "by": by})
        zone = _zone(time_zone)
        wanted = Filter(patterns, "", *_period(since, until, day, zone))
        return await self._index.summary(wanted, zone)


def _patterns(globs: dict[str, str | None]) -> list[tuple[str, str]]:
    return [(name, glob) for name, glob in globs.items() if glob is not None]


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise InvalidArguments(f"{name!r} is not a time zone, such as Europe/Berlin.") from None


def _period(since: str | None, until: str | None, day: str | None, zone: tzinfo) -> tuple[str, str]:
    start = "" if since is None else _in_utc(since, zone)
    end = "~" if until is None else _in_utc(until, zone)
    if day is None:
        return start, end
    try:
        first = date.fromisoformat(day)
        following = first + timedelta(days=1)
    except (ValueError, OverflowError):
        raise InvalidArguments(f"{day!r} is not a day. Write it as 2030-01-31.") from None
    return max(start, _in_utc(str(first), zone)), min(end, _in_utc(str(following), zone))


def _in_utc(moment: str, zone: tzinfo) -> str:
    """A time as the records have it. One without an offset is in `zone`."""
    try:
        parsed = datetime.fromisoformat(moment)
        parsed = parsed.replace(tzinfo=parsed.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidArguments(
            f"{moment!r} is not a time. Write it as 2030-01-31, or 2030-01-31T09:00Z."
        ) from None
    return parsed.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"

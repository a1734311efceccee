"""What each record adds to `audit.summary`. Pure.

To add a figure, name the field in `SUMMED` or count it in `amounts`, and put it in `summary`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from runtime_bridge.protocol import AuditSummary, DailyUse, HostContacts

VERSION = 1
"""Raise it when `amounts` changes, so that existing indexes are built again."""

SUMMED = ("input_tokens", "output_tokens", "cached_tokens", "cost", "seconds")
"""The fields of a `turn` record that are added up."""

_OF_HOSTS = ("connection",)
_OF_AGENTS = ("action", "observed", "turn")


class Total(NamedTuple):
    """The sum of one amount over the records that have a day, kind, agent and host in common."""

    day: str
    kind: str
    agent: str
    host: str
    name: str
    amount: float
    last: str
    """The time of the latest of those records."""


def amounts(record: Mapping[str, Any], *, observed_before: bool) -> dict[str, float]:
    """A runtime's own call is observed first and judged later, and counts as one action."""
    found: dict[str, float] = {"records": 1}
    if record.get("decision", "allow") != "allow":
        found["denied"] = 1
    if record.get("kind") == "turn":
        found |= {name: record[name] for name in SUMMED if type(record.get(name)) in (int, float)}
    elif record.get("kind") in _OF_AGENTS:
        found |= {"actions": not observed_before, "asked": "answer" in record}
    return found


def summary(totals: Iterable[Total]) -> AuditSummary:
    """Group totals by kind, by host, and by day and agent."""
    kinds: Counter[str] = Counter()
    hosts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    use: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    last: defaultdict[str, str] = defaultdict(str)
    for total in totals:
        amount: Any = total.amount  # a Counter holds fractions too
        if total.name == "records":
            kinds[total.kind] += amount
        if total.kind in _OF_HOSTS and total.host:
            hosts[total.host, total.kind][total.name] += amount
            last[total.host] = max(last[total.host], total.last)
        elif total.kind in _OF_AGENTS:
            counts_turns = (total.kind, total.name) == ("turn", "records")
            use[total.day, total.agent]["turns" if counts_turns else total.name] += amount
    contacts = [_contacts(host, hosts, last[host]) for host in sorted(last)]
    return {
        "records": kinds.total(),
        "kinds": dict(kinds),
        "hosts": sorted(contacts, key=lambda host: -host["allowed"] - host["denied"]),
        "usage": [_daily_use(day, agent, counts) for (day, agent), counts in sorted(use.items())],
    }


def _contacts(host: str, counts: Mapping[tuple[str, str], Counter[str]], last: str) -> HostContacts:
    connections = counts[host, "connection"]
    allowed = connections["records"] - connections["denied"]
    return {"host": host, "allowed": allowed, "denied": connections["denied"], "last": last}


def _daily_use(day: str, agent: str, counts: Counter[str]) -> DailyUse:
    return {
        "day": day,
        "agent": agent or None,
        "turns": counts["turns"],
        "input_tokens": counts["input_tokens"],
        "output_tokens": counts["output_tokens"],
        "cached_tokens": counts["cached_tokens"],
        "cost": round(counts["cost"], 6) if "cost" in counts else None,
        "seconds": round(counts["seconds"], 1),
        "actions": counts["actions"],
        "asked": counts["asked"],
        "denied": counts["denied"],
    }

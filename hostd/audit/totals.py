"""What each record adds to `audit.summary`. Pure.

To add a figure, name the field in `SUMMED` or count it in `amounts`, and put it in `summary`.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from runtime_bridge.protocol import Answers, AuditSummary, DailyUse, HostContacts, Traffic

VERSION = 3
"""Raise it when `amounts` changes, so that existing indexes are built again."""

SUMMED = ("input_tokens", "output_tokens", "cached_tokens", "cost", "seconds")
"""The fields of a `turn` record that are added up."""

_OF_HOSTS = ("connection", "request")
_TRAFFIC_KEY = ("host", "agent", "runtime", "secret", "grounds", "allowed_by")
_OF_AGENTS = ("action", "observed", "turn")


class Total(NamedTuple):
    """The sum of one amount over the records that agree in all the fields before `name`."""

    day: str
    kind: str
    agent: str
    host: str
    by: str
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
    elif record.get("kind") == "approval":
        decision = str(record.get("decision"))
        found |= {"granted": decision.startswith("allow"), "refused": decision == "deny"}
    elif record.get("kind") in _OF_HOSTS and "denied" not in found:
        found |= dict.fromkeys(_traffic_names(record), 1)
    return found


def _traffic_names(record: Mapping[str, Any]) -> Iterator[str]:
    """The index groups by agent and host. The rest of a `Traffic` row's key is in the name."""
    if record.get("inspected"):  # its requests say more
        return
    if "answer" in record:
        grounds = "answer", record.get("by")
    else:
        grounds = "rule" if "rule" in record else "default", record.get("rule")
    figures = [f"{record['kind']}s", *["changes"] * (record.get("effect") == "change")]
    secrets = record.get("secrets")
    for secret in secrets if isinstance(secrets, list) and secrets else [None]:
        key = [each and str(each) for each in (record.get("runtime"), secret, *grounds)]
        yield from (json.dumps([*key, figure]) for figure in figures)


def summary(totals: Iterable[Total]) -> AuditSummary:
    """Group totals by kind, by host, by who answered, and by day and agent."""
    kinds: Counter[str] = Counter()
    hosts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    use: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    last: defaultdict[str, str] = defaultdict(str)
    traffic: dict[tuple[str | None, ...], Any] = {}
    answers: dict[str, Answers] = {}
    for total in totals:
        amount: Any = total.amount  # a Counter holds fractions too
        if total.name == "records":
            kinds[total.kind] += amount
        if total.name.startswith("[") and total.host:
            _add_traffic(traffic, total)
        elif total.kind in _OF_HOSTS and total.host:
            hosts[total.host, total.kind][total.name] += amount
            last[total.host] = max(last[total.host], total.last)
        elif total.name in ("granted", "refused") and total.by and amount:
            _add_answers(answers, total)
        elif total.kind in _OF_AGENTS:
            counts_turns = (total.kind, total.name) == ("turn", "records")
            use[total.day, total.agent]["turns" if counts_turns else total.name] += amount
    rows: list[Traffic] = [traffic[key] for key in sorted(traffic, key=str)]
    secrets: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        secrets[row["host"]].update(filter(None, [row["secret"]]))
    contacts = [_contacts(host, hosts, secrets[host], last[host]) for host in sorted(last)]
    return {
        "records": kinds.total(),
        "kinds": dict(kinds),
        "hosts": sorted(contacts, key=lambda host: -host["allowed"] - host["denied"]),
        "traffic": rows,
        "answers": sorted(answers.values(), key=lambda row: row["last"], reverse=True),
        "usage": [_daily_use(day, agent, counts) for (day, agent), counts in sorted(use.items())],
    }


def _add_traffic(rows: dict[tuple[str | None, ...], Any], total: Total) -> None:
    *rest, figure = json.loads(total.name)
    key = total.host, total.agent or None, *rest
    empty = {"connections": 0, "requests": 0, "changes": 0, "last": ""}
    row = rows.setdefault(key, dict(zip(_TRAFFIC_KEY, key, strict=True)) | empty)
    row[figure] += total.amount
    row["last"] = max(row["last"], total.last)


def _add_answers(rows: dict[str, Answers], total: Total) -> None:
    row = rows.setdefault(total.by, {"by": total.by, "allowed": 0, "denied": 0, "last": ""})
    row["allowed" if total.name == "granted" else "denied"] += int(total.amount)
    row["last"] = max(row["last"], total.last)


def _contacts(
    host: str, counts: Mapping[tuple[str, str], Counter[str]], secrets: set[str], last: str
) -> HostContacts:
    connections, requests = (counts[host, kind] for kind in _OF_HOSTS)
    return {
        "host": host,
        "allowed": connections["records"] - connections["denied"],
        "denied": connections["denied"],
        "requests": requests["records"] - requests["denied"],
        "denied_requests": requests["denied"],
        "secrets": sorted(secrets),
        "last": last,
    }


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

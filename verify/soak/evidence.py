"""What clients were told, what is on disk, and the invariants that tie the two together."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .model import MARK, MARKS_FILE

Event = dict[str, Any]


@dataclass
class Evidence:
    """What a run left, for `INVARIANTS` to check. Each of those yields its violations."""

    acknowledged: list[tuple[str, Event]] = field(default_factory=list)
    """A session, and fields that one event of its log must have."""
    logs: dict[str, list[Event]] = field(default_factory=dict)
    marks: Counter[str] = field(default_factory=Counter)
    audited: set[str] = field(default_factory=set)
    half_sent: set[str] = field(default_factory=set)

    def read_disk(self, home: Path, scratch: Path) -> None:
        """Read the logs, marks and audit records, without using the Host's own readers."""
        self.logs = {f.parent.name: list(_lines(f)) for f in home.glob("sessions/*/rollout.jsonl")}
        marks = (file.read_text().split() for file in scratch.glob(f"workspace/*/{MARKS_FILE}"))
        self.marks = Counter(mark for some in marks for mark in some)
        records = (record for file in home.glob("audit/*.jsonl") for record in _lines(file))
        self.audited = {_mark_of(record) for record in records if record["kind"] == "action"}

    def copy(self) -> "Evidence":
        """One that shares only what no forgery changes."""
        return replace(
            self,
            logs={session: log.copy() for session, log in self.logs.items()},
            marks=self.marks.copy(),
            audited=self.audited.copy(),
            half_sent=self.half_sent.copy(),
        )

    def events(self, event_type: str) -> list[Event]:
        return [event for log in self.logs.values() for event in log if event["type"] == event_type]


def _lines(file: Path) -> Iterator[Event]:
    for line in file.read_bytes().splitlines():
        with suppress(ValueError):  # a kill can tear a line, of which nobody was told
            yield json.loads(line)


def _mark_of(event: Event) -> str:
    found = MARK.search(json.dumps(event.get("arguments")))
    return found[0] if found else ""


def _lost(evidence: Evidence) -> Iterator[object]:
    for session, told in evidence.acknowledged:
        log = evidence.logs.get(session, [])
        candidates = log[told["seq"] - 1 : told["seq"]] if "seq" in told else log
        if not any(told.items() <= event.items() for event in candidates):
            yield session, told


def _misnumbered(evidence: Evidence) -> Iterator[object]:
    for session, log in evidence.logs.items():
        if [event["seq"] for event in log] != list(range(1, len(log) + 1)):
            yield session


def _turns_without_one_end(evidence: Evidence) -> Iterator[object]:
    for session, log in evidence.logs.items():
        running = None
        for event in log:
            if event["type"] == "turn.started" and running is None:
                running = event["turn_id"]
            elif event["type"] != "surface.replaced" and event.get("turn_id") not in (
                None,
                running,
            ):
                yield session, event
            elif event["type"] == "turn.finished":
                running = None
        if running:
            yield session, running


def _unpaired(opening: str, closing: str, key: str) -> Callable[[Evidence], Iterator[object]]:
    def breaches(evidence: Evidence) -> Iterator[object]:
        for session, log in evidence.logs.items():
            opened = Counter(event[key] for event in log if event["type"] == opening)
            closed = Counter(event[key] for event in log if event["type"] == closing)
            yield from ((session, n) for n in opened | closed if (opened[n], closed[n]) != (1, 1))

    return breaches


def _ran_twice(evidence: Evidence) -> Iterator[object]:
    return (mark for mark, count in evidence.marks.items() if count > 1)


def _acted_in_two_sessions(evidence: Evidence) -> Iterator[object]:
    """Each attempt at a job has a session of its own."""
    first: dict[str, str] = {}
    for session, log in evidence.logs.items():
        marks = {_mark_of(event) for event in log if event["type"] == "tool.started"}
        tasks = {mark.rpartition("-")[0] for mark in marks & evidence.marks.keys()}
        yield from (task for task in tasks if first.setdefault(task, session) != session)


def _ran_unrecorded(evidence: Evidence) -> Iterator[object]:
    recorded = set(map(_mark_of, evidence.events("tool.started"))) & evidence.audited
    return iter(evidence.marks.keys() - recorded)


def _ran_half_sent(evidence: Evidence) -> Iterator[object]:
    return iter(evidence.marks.keys() & evidence.half_sent)


def _false_outcomes(evidence: Evidence) -> Iterator[object]:
    marks = {event["call_id"]: _mark_of(event) for event in evidence.events("tool.started")}
    for event in evidence.events("tool.finished"):
        ran = marks.get(event["call_id"]) in evidence.marks
        if event["status"] == ("denied" if ran else "completed"):
            yield event


INVARIANTS: dict[str, Callable[[Evidence], Iterator[object]]] = {
    "no acknowledged event is lost": _lost,
    "each log is numbered without a gap": _misnumbered,
    "every turn has one end, and nothing after it": _turns_without_one_end,
    "every call has one end": _unpaired("tool.started", "tool.finished", "call_id"),
    "every approval has one end": _unpaired(
        "approval.requested", "approval.resolved", "approval_id"
    ),
    "no tool runs twice": _ran_twice,
    "no job that has acted runs again": _acted_in_two_sessions,
    "all that ran is in the log and the audit record": _ran_unrecorded,
    "no call from a cut stream runs": _ran_half_sent,
    "a completed call ran, and a denied one did not": _false_outcomes,
}

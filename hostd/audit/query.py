"""Reads the audit folder: records by filter, and what they add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from runtime_bridge import Event
from runtime_bridge.protocol import AuditSummary, DailyUse

from ..wire import decode_line
from .log import last_link, lines_backwards


@dataclass(frozen=True, slots=True)
class Filter:
    """Selects records. Times are in UTC, written as in the records, so they compare as text."""

    patterns: Sequence[tuple[str, str]] = ()
    """Each names a field, and the glob that it must match."""
    text: str = ""
    since: str = ""
    until: str = "~"
    after: int = 0
    before: int | None = None

    def matches(self, record: Event) -> bool:
        return (
            self.after < record["seq"]
            and (self.before is None or record["seq"] < self.before)
            and self.since <= record["time"] < self.until
            and all(fnmatchcase(str(record.get(name, "")), glob) for name, glob in self.patterns)
        )


def select(files: Sequence[Path], wanted: Filter, *, newest_first: bool = False) -> Iterator[Event]:
    """Lines that are no records are passed over: finding those is `verify`'s job."""
    text = wanted.text.lower()
    for file in reversed(files) if newest_first else files:
        with suppress(FileNotFoundError):  # retention took it meanwhile
            if file.stem < wanted.since[:10] or _ends_by(file, wanted.after):
                continue
            for line in lines_backwards(file) if newest_first else _lines(file, wanted.after):
                if text and text not in line.decode(errors="replace").lower():
                    continue
                with suppress(ValueError, KeyError, TypeError):
                    if wanted.matches(record := decode_line(line)):
                        yield record


def summarize(records: Iterator[Event]) -> AuditSummary:
    kinds: Counter[str] = Counter()
    hosts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    last_seen: dict[str, str] = {}
    use: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    observed: set[tuple[object, ...]] = set()
    for record in records:
        kind = record.get("kind", "")
        kinds[kind] += 1
        outcome = "denied" if record.get("decision", "allow") != "allow" else "allowed"
        if kind == "connection" and (host := str(record.get("host", ""))):
            hosts[host][outcome] += 1
            last_seen[host] = record["time"]
        elif kind in ("action", "observed", "turn"):
            counts = use[record["time"][:10], record.get("agent", "")]
            call = record.get("session_id"), record.get("turn_id"), record.get("call_id")
            if kind == "turn":
                counts.update({name: record.get(name, 0) for name in _SPENT}, turns=1)
            else:  # a runtime's own call is observed first, and judged only if the runtime asks
                counts.update(denied=int(outcome == "denied"), asked=int("answer" in record))
                counts["actions"] += call not in observed
                if kind == "observed":
                    observed.add(call)
    return {
        "records": kinds.total(),
        "kinds": dict(kinds),
        "hosts": [
            {
                "host": host,
                "allowed": seen["allowed"],
                "denied": seen["denied"],
                "last": last_seen[host],
            }
            for host, seen in sorted(hosts.items(), key=lambda item: -item[1].total())
        ],
        "usage": [_daily_use(day, agent, counts) for (day, agent), counts in sorted(use.items())],
    }


_SPENT = ("input_tokens", "output_tokens", "seconds")


def _daily_use(day: str, agent: str, counts: Counter[str]) -> DailyUse:
    return {
        "day": day,
        "agent": agent or None,
        "turns": counts["turns"],
        "input_tokens": counts["input_tokens"],
        "output_tokens": counts["output_tokens"],
        "seconds": round(counts["seconds"], 1),
        "actions": counts["actions"],
        "asked": counts["asked"],
        "denied": counts["denied"],
    }


def _ends_by(file: Path, seq: int) -> bool:
    return bool(seq and (link := last_link(file)) and link.seq <= seq)


def _lines(file: Path, after: int) -> Iterator[bytes]:
    """From a line no later than record `after` + 1, found by halving, so paging stays linear."""
    with file.open("rb") as stream:
        low, high = 0, file.stat().st_size if after else 0
        while high - low > 1 << 16:
            middle = stream.seek((low + high) // 2)
            stream.readline()
            seq = stream.readline(32).removeprefix(b'{"seq":').partition(b",")[0]
            low, high = (middle, high) if seq.isdigit() and int(seq) <= after else (low, middle)
        if stream.seek(low):
            stream.readline()
        yield from stream

"""Answers queries and summaries from an index of the audit folder.

The index only says where records are, and what those of each quarter hour add up to. In every
time zone, a day is made of whole quarters. A record that is returned is always read from the chain,
and checked against the filter again.
"""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from runtime_bridge.protocol import AuditPage, AuditSummary

from ..derived import Bookmark, Database, DerivedIndex, storable
from ..wire import decode_line
from . import totals
from .query import Filter
from .totals import Total

MAX_PAGE_BYTES = 4 << 20

_BATCH_BYTES = 8 << 20
_MAX_SEQ = 1 << 62
_HOUR = len("2030-01-31T09:")
_MINUTE = len("2030-01-31T09:00")
_GROUPED = ("kind", "agent", "host", "by")
_INDEXED = (*_GROUPED, "session_id", "tool", "decision")
_SCHEMA = f"""
    -- totals {totals.VERSION} of {totals.SUMMED}
    CREATE TABLE IF NOT EXISTS files (day PRIMARY KEY, end, checksum, size, changed);
    CREATE TABLE IF NOT EXISTS records (
        seq, day, start, length, time TEXT, {", ".join(f"[{name}] TEXT" for name in _INDEXED)},
        PRIMARY KEY (seq, day, start)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS by_session ON records (session_id);
    CREATE TABLE IF NOT EXISTS observed (call PRIMARY KEY, seq, day) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS totals (
        quarter TEXT, kind TEXT, agent TEXT, host TEXT, [by] TEXT, day, name, amount, last,
        PRIMARY KEY (quarter, kind, agent, host, [by], day, name)
    ) WITHOUT ROWID
"""

Record = dict[str, Any]


class AuditIndex(DerivedIndex):
    """Finds and adds up the records in an audit folder."""

    def __init__(self, folder: Path, path: Path) -> None:
        super().__init__(path, _SCHEMA)
        self._folder = folder
        self._update = partial(_update, folder)

    async def page(self, wanted: Filter, limit: int, *, newest_first: bool = False) -> AuditPage:
        """Up to `limit` records. A page ends early once it holds `MAX_PAGE_BYTES`."""
        question = partial(_page, self._folder, wanted, limit, newest_first)
        return await self.ask(self._update, question)

    async def summary(self, wanted: Filter, zone: tzinfo = UTC) -> AuditSummary:
        """What the records add up to. Its days are those of `zone`."""
        return await self.ask(self._update, partial(_summary, self._folder, wanted, zone))

    async def forget_removed(self) -> None:
        """Drop what the index has from days that were pruned."""
        await self.erase(partial(_forget_removed, self._folder))


# Indexing


def _update(folder: Path, database: Database) -> None:
    _forget_removed(folder, database)
    marks = {day: Bookmark(*mark) for day, *mark in database.execute("SELECT * FROM files")}
    for path in sorted(folder.glob("????-??-??.jsonl")):
        with suppress(FileNotFoundError):  # retention took it meanwhile
            done = marks.get(path.stem, Bookmark()).is_current(path.stat())
            while not done:  # each batch is kept, also if the caller leaves
                with path.open("rb") as file, database.writing():
                    done = _index_batch(database, path.stem, file)


def _forget_removed(folder: Path, database: Database) -> None:
    for (day,) in database.execute("SELECT day FROM files").fetchall():
        if not (folder / f"{day}.jsonl").exists():
            with database.writing():
                _forget(database, day)


def _forget(database: Database, day: str) -> None:
    for table in ("files", "records", "observed", "totals"):
        database.execute(f"DELETE FROM {table} WHERE day = ?", [day])


def _index_batch(database: Database, day: str, file: BinaryIO) -> bool:
    """Index a file's next lines, and return whether those were its last."""
    status = os.fstat(file.fileno())
    row = database.execute("SELECT * FROM files WHERE day = ?", [day]).fetchone()
    mark = Bookmark(*row[1:]) if row else Bookmark()
    if mark.is_current(status):
        return True
    if not mark.still_fits(file, status):
        _forget(database, day)
        mark = Bookmark()
    end, done, found = file.seek(mark.end), True, []
    for line in file:
        database.step()
        if record := _parse(line):
            found.append((record, end, len(line)))
        elif not line.endswith(b"\n"):  # it is still being written
            break
        if (end := end + len(line)) - mark.end > _BATCH_BYTES:
            done = False
            break
    _store(database, day, found)
    mark = Bookmark.at(file, end, status if done else None)
    database.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", [day, *mark])
    return done


def _store(database: Database, day: str, found: list[tuple[Record, int, int]]) -> None:
    sums: Counter[tuple[str, ...]] = Counter()
    rows, last = [], {}
    for record, start, length in found:
        seq, time = record["seq"], storable(record["time"])
        fields = [storable(record[name]) if name in record else "" for name in _INDEXED]
        rows.append((seq, day, start, length, time, *fields))
        if record.get("kind") == "observed":
            database.execute(
                "INSERT OR IGNORE INTO observed VALUES (?, ?, ?)", [_call_of(record), seq, day]
            )
        group = _quarter(time), *fields[: len(_GROUPED)], day
        last[group] = time
        for name, amount in _amounts(database, record).items():
            sums[(*group, name)] += amount
    places = ", ".join("?" * (5 + len(_INDEXED)))
    database.executemany(f"INSERT INTO records VALUES ({places})", rows)
    database.executemany(
        "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
        " SET amount = amount + excluded.amount, last = max(last, excluded.last)",
        [(*key, min(amount, _MAX_SEQ), last[key[:-1]]) for key, amount in sums.items()],
    )


def _parse(line: bytes) -> Record | None:
    """Lines that are no records are passed over: finding those is `verify`'s job."""
    with suppress(ValueError):
        match record := decode_line(line):
            case {"seq": int(seq), "time": str()} if 0 < seq < _MAX_SEQ:
                return dict(record)
    return None


def _amounts(database: Database, record: Record) -> dict[str, Any]:
    earlier = "SELECT 1 FROM observed WHERE call = ? AND seq < ?"
    repeat = (
        record.get("kind") in ("action", "observed")
        and database.execute(earlier, [_call_of(record), record["seq"]]).fetchone()
    )
    return totals.amounts(record, observed_before=bool(repeat))


def _call_of(record: Record) -> str:
    return ascii([record.get("session_id"), record.get("turn_id"), record.get("call_id")])


def _quarter(time: str, offset: int = 0) -> str:
    """The first minute of a time's quarter hour, or the one `offset` minutes later."""
    minute = time[_HOUR:_MINUTE]
    return f"{time[:_HOUR]}{int(minute) // 15 * 15 + offset:02}" if minute.isdecimal() else time


def _splits_a_quarter(time: str) -> bool:
    return time[:_MINUTE] != _quarter(time) or bool(time[_MINUTE:].strip(":.0Z"))


def _day_in(zone: tzinfo, quarter: str) -> str:
    with suppress(ValueError, OverflowError):  # a record may have been edited
        return datetime.fromisoformat(f"{quarter}Z").astimezone(zone).date().isoformat()
    return quarter[:10]


# Asking


def _page(
    folder: Path, wanted: Filter, limit: int, newest_first: bool, database: Database
) -> AuditPage:
    records: list[Record] = []
    room = MAX_PAGE_BYTES
    with closing(_select(folder, database, wanted, newest_first=newest_first)) as found:
        for record, length in found:
            if len(records) == limit or room <= 0:
                return {"records": records, "more": True}
            records.append(record)
            room -= length
    return {"records": records, "more": False}


def _summary(folder: Path, wanted: Filter, zone: tzinfo, database: Database) -> AuditSummary:
    day_of = cache(partial(_day_in, zone))
    database.create_function("day_of", 1, day_of, deterministic=True)
    database.execute("BEGIN")  # so that all its parts see the same records
    return totals.summary(_totals(folder, database, wanted, day_of))


def _totals(
    folder: Path, database: Database, wanted: Filter, day_of: Callable[[str], str]
) -> Iterator[Total]:
    """Whole quarters come from the index, and the part of one at either end from the records."""
    if not all(name in _GROUPED and _is_portable(glob) for name, glob in wanted.patterns):
        yield from _totals_of_records(folder, database, wanted, day_of)
        return
    first, last = _quarter(wanted.since), _quarter(wanted.until)
    ends = [replace(wanted, since=max(wanted.since, last))]
    if first < last and _splits_a_quarter(wanted.since):
        first = f"{_quarter(wanted.since, 14)}~"  # after all times of that quarter
        ends.append(replace(wanted, until=first))
    conditions, values = _conditions(wanted.patterns)
    for row in database.rows(
        "SELECT day_of(quarter), kind, agent, host, [by], name, sum(amount), max(last) FROM totals"
        f" WHERE quarter >= ? AND quarter < ? {conditions} GROUP BY 1, 2, 3, 4, 5, 6",
        [first, last, *values],
    ):
        database.step()
        yield Total(*row)
    for end in ends:
        if _splits_a_quarter(end.until):
            yield from _totals_of_records(folder, database, end, day_of)


def _totals_of_records(
    folder: Path, database: Database, wanted: Filter, day_of: Callable[[str], str]
) -> Iterator[Total]:
    for record, _ in _select(folder, database, wanted):
        day = day_of(_quarter(record["time"]))
        kind, agent, host, by = (storable(record.get(name, "")) for name in _GROUPED)
        for name, amount in _amounts(database, record).items():
            yield Total(day, kind, agent, host, by, name, amount, record["time"])


def _select(
    folder: Path, database: Database, wanted: Filter, *, newest_first: bool = False
) -> Generator[tuple[Record, int], None, None]:
    """Yield each record that matches, with the length of its line."""
    conditions, values = _conditions(wanted.patterns)
    before = _MAX_SEQ if wanted.before is None else min(wanted.before, _MAX_SEQ)
    places = database.rows(
        "SELECT day, start, length FROM records WHERE seq > ? AND seq < ? AND time >= ?"
        f" AND time < ? {conditions} ORDER BY seq {'DESC' if newest_first else ''}",
        [min(wanted.after, _MAX_SEQ), before, wanted.since, wanted.until, *values],
    )
    for day, group in groupby(places, key=lambda place: place[0]):
        with suppress(FileNotFoundError), (folder / f"{day}.jsonl").open("rb") as file:
            for _, start, length in group:
                database.step()
                line = os.pread(file.fileno(), length, start)
                got = _parse(line) if wanted.may_match(line) else None
                if got and wanted.matches(got) and wanted.matches_text(line, got):
                    yield got, length


def _conditions(patterns: Iterable[tuple[str, str]]) -> tuple[str, list[str]]:
    """SQL for those patterns that the index can apply."""
    usable = [(name, glob) for name, glob in patterns if name in _INDEXED and _is_portable(glob)]
    sql = (f"AND [{name}] {'GLOB' if {*glob} & {*'*?'} else '='} ?" for name, glob in usable)
    return " ".join(sql), [glob for _, glob in usable]


def _is_portable(glob: str) -> bool:
    """Whether SQLite reads it as `fnmatch` does."""
    return "[" not in glob and storable(glob) == glob

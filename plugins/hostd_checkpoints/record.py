"""The record, in SQLite: actions, their windows and changes, and the last scan of each folder.

An action is a turn that called a tool, or a rewind. It is kept as long as a session owns it.
"""

import json
import math
import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from runtime_bridge import RuntimeBridge, open_database

from .scan import Baseline, Scan, Summary, parse_listing
from .versions import Change, Version
from .windows import Window

REWIND = "undo:"
"""Starts the name of an action that is a rewind."""
MAX_PER_FOLDER = 1_000

_MIGRATIONS = [
    """CREATE TABLE checkpoints (
        name TEXT PRIMARY KEY, session_id TEXT, root BLOB, time REAL,
        tree TEXT, left_out TEXT, problem TEXT, seq INTEGER
    );
    CREATE INDEX by_root ON checkpoints (root, time)""",
    """CREATE TABLE actions (
        name TEXT PRIMARY KEY, root BLOB, time REAL, problem TEXT, seq INTEGER
    );
    CREATE TABLE owners (session_id TEXT, name TEXT, PRIMARY KEY (session_id, name));
    CREATE TABLE windows (
        id INTEGER PRIMARY KEY, name TEXT, call_id TEXT, root BLOB, ended REAL, settled INTEGER,
        fields TEXT
    );
    CREATE INDEX windows_by_name ON windows (name);
    CREATE INDEX windows_by_end ON windows (ended);
    CREATE INDEX windows_unsettled ON windows (settled);
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY, name TEXT, path BLOB, time REAL, exact INTEGER, fields TEXT
    );
    CREATE INDEX changes_by_name ON changes (name);
    CREATE INDEX exact_changes ON changes (exact, time);
    CREATE TABLE baselines (root BLOB PRIMARY KEY, fields TEXT);
    CREATE TABLE listings (
        root BLOB, path BLOB, own_digest INTEGER, entries_digest INTEGER, names BLOB,
        subfolders BLOB, skipped INTEGER, entries TEXT
    );
    CREATE UNIQUE INDEX listings_by_path ON listings (root, path);
    INSERT INTO actions SELECT name, root, time, problem, seq FROM checkpoints
        WHERE session_id != '' ORDER BY rowid;
    INSERT INTO owners SELECT session_id, name FROM checkpoints WHERE session_id != '';
    DELETE FROM checkpoints WHERE tree IS NULL""",
    "ALTER TABLE actions ADD COLUMN undoes INTEGER NOT NULL DEFAULT 0",
]
_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True, slots=True)
class RecordedAction:
    """A turn or a rewind."""

    name: str
    root: str
    time: float
    problem: str | None = None
    """Why its changes are not all recorded."""
    seq: int | None = None
    """For a rewind, the event that rewound the conversation."""
    undoes: int = 0
    """For an undo, how many of the session's last rewinds it reversed."""


def name_of_turn(session_id: str, turn_id: str) -> str:
    """Return the name of a turn's action. A turn's id is unique only in its session."""
    return f"{session_id}/{turn_id}"


class Record:
    """The plugin's database, which is opened at first use."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        self._latest: tuple[str, float, dict[str, Summary]] = "", 0.0, {}
        """The summaries of the latest scan, with its folder and its time."""

    @property
    def exists(self) -> bool:
        return (self._bridge.data_dir / "data.sqlite").exists()

    @cached_property
    def database(self) -> sqlite3.Connection:
        return open_database(self._bridge, _MIGRATIONS)

    def sync(self) -> None:
        """Write all commits to disk, which SQLite is set to do only now and then. It blocks."""
        with closing(sqlite3.connect(self._bridge.data_dir / "data.sqlite")) as database:
            database.execute("PRAGMA wal_checkpoint(FULL)")

    # Actions

    def add_action(self, action: RecordedAction, session_id: str) -> None:
        """Add an action. If it exists, only give it a problem or an event that it lacks."""
        row = [action.name, os.fsencode(action.root), action.time, action.problem, action.seq]
        with self.database as database:
            database.execute(
                "INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET"
                " problem = coalesce(problem, excluded.problem), seq = coalesce(excluded.seq, seq)",
                [*row, action.undoes],
            )
            database.execute(
                "INSERT OR IGNORE INTO owners VALUES (?, ?)", [session_id, action.name]
            )

    def action(self, name: str) -> RecordedAction | None:
        return next(iter(self._actions("name = ?", name)), None)

    def turns(self, session_id: str, turn_ids: Collection[str]) -> dict[str, RecordedAction]:
        """Return the actions of a session's turns, by turn id. In 0.1.0 that id was the name."""
        owned = "name IN (SELECT name FROM owners WHERE session_id = ?)"
        actions = self._actions(f"{owned} OR name {_AMONG}", session_id, _json(turn_ids))
        by_turn = {action.name.rpartition("/")[2]: action for action in actions}
        return {turn_id: by_turn[turn_id] for turn_id in turn_ids if turn_id in by_turn}

    def rewinds(self, session_id: str) -> list[RecordedAction]:
        """Return a session's rewinds, the oldest first."""
        owned = "name IN (SELECT name FROM owners WHERE session_id = ? AND name GLOB ?)"
        return self._actions(owned, session_id, f"{REWIND}*")

    def owner_of(self, name: str) -> str | None:
        row = self._execute("SELECT session_id FROM owners WHERE name = ?", name).fetchone()
        return row[0] if row else None

    def share_turns(self, source: str, fork: str) -> list[str]:
        """Make a fork an owner of its source's turns too. Returns their names."""
        query = "SELECT name FROM owners WHERE session_id = ? AND name NOT GLOB ?"
        names = [row[0] for row in self._execute(query, source, f"{REWIND}*")]
        insert = "INSERT OR IGNORE INTO owners SELECT ?, value FROM json_each(?)"
        self._change(insert, fork, _json(names))
        return names

    # Windows

    def open_window(self, window: Window) -> None:
        fields = json.dumps(_fields_of(replace(window, pid=os.getpid(), started=time.time())))
        row = window.action, window.call_id, os.fsencode(window.root), math.inf, fields
        self._change("INSERT INTO windows VALUES (NULL, ?, ?, ?, ?, 0, ?)", *row)

    def end_window(self, window: Window, moment: float) -> None:
        self._change("UPDATE windows SET ended = min(ended, ?) WHERE id = ?", moment, window.id)

    def unsettled(self) -> list[Window]:
        """Return the windows whose changes are not all recorded yet."""
        return self._windows("settled = 0")

    def windows_open_after(self, moment: float) -> list[Window]:
        return self._windows("ended > ?", moment)

    # Changes

    def add_changes(self, changes: Iterable[tuple[str, Change]], settled: Sequence[Window]) -> None:
        with self.database:
            self.insert_changes(changes, settled)

    def insert_changes(
        self, changes: Iterable[tuple[str, Change]], settled: Sequence[Window] = ()
    ) -> None:
        """Like `add_changes`, as a part of the caller's transaction."""
        rows = (
            (
                name,
                os.fsencode(change.path),
                change.time,
                change.exact,
                json.dumps(_fields_of(change)),
            )
            for name, change in changes
        )
        self.database.executemany("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?)", rows)
        ids = json.dumps([window.id for window in settled])
        self._execute(f"UPDATE windows SET settled = 1 WHERE id {_AMONG}", ids)

    def changes(
        self, whole: Collection[str], partly: Collection[str], since: float
    ) -> list[Change]:
        """Return all changes of some actions, and the later ones of others, the oldest first."""
        condition = f"name {_AMONG} OR name {_AMONG} AND time >= ?"
        return self._changes(condition, _json(whole), _json(partly), since)

    def edits_since(self, moment: float) -> dict[str, Change]:
        """Return the latest exact change to each path."""
        return {change.path: change for change in self._changes("exact = 1 AND time >= ?", moment)}

    # Scans

    def baseline(self, root: str) -> Baseline:
        query = "SELECT fields FROM baselines WHERE root = ?"
        row = self._execute(query, os.fsencode(root)).fetchone()
        return Baseline(**json.loads(row[0])) if row else Baseline()

    def summaries(self, root: str, baseline: Baseline) -> dict[str, Summary]:
        """Return the summaries that were stored with a folder's current baseline."""
        if self._latest[:2] != (root, baseline.time):
            query = f"SELECT path, {', '.join(Summary._fields)} FROM listings WHERE root = ?"
            rows = self._execute(query, os.fsencode(root))
            found = {os.fsdecode(path): Summary(*fields) for path, *fields in rows}
            self._latest = root, baseline.time, found
        return self._latest[2]

    def listing(self, root: str, path: str) -> str:
        query = "SELECT entries FROM listings WHERE root = ? AND path = ?"
        return str(self._execute(query, os.fsencode(root), os.fsencode(path)).fetchone()[0])

    def add_scan(
        self,
        root: str,
        scan: Scan,
        changes: Iterable[tuple[str, Change]],
        settled: Sequence[Window],
    ) -> None:
        """Store a scan together with its changes, so that a crash loses neither."""
        key = os.fsencode(root)
        with self.database:
            for path, listing in scan.listings.items():
                place = key, os.fsencode(path)
                self._execute("DELETE FROM listings WHERE root = ? AND path = ?", *place)
                if listing:
                    row = *place, *listing[0], listing[1]
                    self._execute("INSERT INTO listings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
            baseline = json.dumps(_fields_of(scan.baseline))
            self._execute("INSERT OR REPLACE INTO baselines VALUES (?, ?)", key, baseline)
            self.insert_changes(changes, settled)
        self._latest = root, scan.baseline.time, scan.summaries()

    # Forgetting

    def remove_action(self, name: str) -> None:
        self._disown("name = ?", name)

    def remove_session(self, session_id: str) -> bool:
        """Remove the actions that no other session owns. Returns whether it owned any."""
        return self._disown("session_id = ?", session_id)

    def remove_shares(self, session_id: str, names: Collection[str]) -> None:
        """Like `remove_session`, for some of its actions."""
        self._disown(f"session_id = ? AND name {_AMONG}", session_id, _json(names))

    def remove_older(self, moment: float) -> None:
        ages = (
            "SELECT *, row_number() OVER (PARTITION BY root ORDER BY time DESC) AS age FROM actions"
        )
        old = f"name IN (SELECT name FROM ({ages}) WHERE time < ? OR age > ?)"
        self._disown(old, moment, MAX_PER_FOLDER)

    def versions(self) -> Iterator[Version]:
        """Return every version that the record names. The result can be consumed in a thread."""
        listings = self._execute("SELECT entries FROM listings").fetchall()
        changes = self._execute("SELECT fields FROM changes").fetchall()
        edits = [window.files for window in self.unsettled() if window.files]

        def parse() -> Iterator[Version]:
            for row in listings:
                yield from (entry.version for entry in parse_listing(row[0]).values())
            for change in (_change_from(row[0]) for row in changes):
                yield from (change.before, change.after)
            for files in edits:
                yield from (version for version, _ in files.values())

        return parse()

    def _disown(self, condition: str, *values: object) -> bool:
        with self.database:
            if not self._execute(f"DELETE FROM owners WHERE {condition}", *values).rowcount:
                return False
            for table in ("actions", "windows", "changes", "checkpoints"):
                self._execute(f"DELETE FROM {table} WHERE name NOT IN (SELECT name FROM owners)")
            for table in ("baselines", "listings"):
                self._execute(f"DELETE FROM {table} WHERE root NOT IN (SELECT root FROM windows)")
        return True

    def _actions(self, condition: str, *values: object) -> list[RecordedAction]:
        rows = self._execute(f"SELECT * FROM actions WHERE {condition} ORDER BY rowid", *values)
        return [RecordedAction(name, os.fsdecode(root), *rest) for name, root, *rest in rows]

    def _windows(self, condition: str, *values: object) -> list[Window]:
        rows = self._execute(f"SELECT id, ended, fields FROM windows WHERE {condition}", *values)
        return [_window_from(*row) for row in rows]

    def _changes(self, condition: str, *values: object) -> list[Change]:
        rows = self._execute(f"SELECT fields FROM changes WHERE {condition} ORDER BY id", *values)
        return [_change_from(row[0]) for row in rows]

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self.database.execute(statement, values)

    def _change(self, statement: str, *values: object) -> None:
        with self.database:
            self._execute(statement, *values)


def _fields_of(value: Baseline | Change | Window) -> dict[str, object]:
    return {name: getattr(value, name) for name in value.__slots__}


@lru_cache(maxsize=64)  # each scan asks for the unsettled ones several times
def _window_from(window_id: int, ended: float, text: str) -> Window:
    fields = json.loads(text) | {"id": window_id, "ended": ended}
    if files := fields["files"]:
        fields["files"] = {path: (Version(*v), flag) for path, (v, flag) in files.items()}
    return Window(**fields)


def _change_from(text: str) -> Change:
    fields = json.loads(text)
    return Change(**fields | {side: Version(*fields[side]) for side in ("before", "after")})


def _json(names: Collection[str]) -> str:
    return json.dumps(list(names))

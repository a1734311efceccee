"""The sessions still to learn from, and the tokens spent on that. Both survive a restart."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

from runtime_bridge import RuntimeBridge, Usage, open_database

from .document import Fact

_MIGRATIONS = [
    """CREATE TABLE sessions (
        session_id TEXT PRIMARY KEY, due REAL, after INTEGER, failures INTEGER, facts TEXT
    );
    CREATE TABLE spending (day TEXT PRIMARY KEY, tokens INTEGER)""",
    "CREATE TABLE usage (session_id TEXT PRIMARY KEY, usage TEXT)",
]


@dataclass(frozen=True, slots=True)
class Pending:
    """A session that is waiting to be learned from."""

    session_id: str
    due: float
    after: int
    """The events up to this one have been read."""
    failures: int
    facts: Sequence[Fact]
    """Extracted, and not yet merged."""


class Backlog:
    """The SQLite tables of pending sessions, and of token use by day and by session."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._database = open_database(bridge, _MIGRATIONS)

    def note_activity(self, session_id: str, after: int, due: float) -> None:
        self._write(
            "INSERT INTO sessions VALUES (?, ?, ?, 0, '[]')"
            " ON CONFLICT (session_id) DO UPDATE SET due = excluded.due,"
            " after = min(after, excluded.after)",  # across a reload, notes come in either order
            [session_id, due, after],
        )

    def next(self) -> Pending | None:
        row = self._database.execute("SELECT * FROM sessions ORDER BY due LIMIT 1").fetchone()
        if row is None:
            return None
        facts = [Fact(*fields) for fields in json.loads(row["facts"])]
        return Pending(row["session_id"], row["due"], row["after"], row["failures"], facts)

    def advance(self, session_id: str, after: int, facts: Sequence[Fact]) -> bool:
        """Save progress on a session. Return false if the session was deleted meanwhile."""
        return self._write(
            "UPDATE sessions SET after = ?, facts = ? WHERE session_id = ?",
            [after, json.dumps([astuple(fact) for fact in facts]), session_id],
        )

    def postpone(self, pending: Pending, due: float, *, failed: bool = False) -> None:
        self._write(
            "UPDATE sessions SET due = ?, failures = failures + ? WHERE session_id = ?",
            [due, failed, pending.session_id],
        )

    def finish(self, pending: Pending) -> None:
        """Remove a session from the backlog, unless it has had another turn meanwhile."""
        query = "DELETE FROM sessions WHERE session_id = ? AND due = ?"
        self._write(query, [pending.session_id, pending.due])

    def remove(self, session_id: str) -> None:
        self._write("DELETE FROM sessions WHERE session_id = ?", [session_id])

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM sessions").fetchone()[0])

    def spent_today(self) -> int:
        query = "SELECT coalesce(sum(tokens), 0) FROM spending WHERE day = ?"
        return int(self._database.execute(query, [_today()]).fetchone()[0])

    def spend(self, tokens: int) -> None:
        total = self.spent_today() + tokens
        self._write("INSERT OR REPLACE INTO spending VALUES (?, ?)", [_today(), total])

    def usage_of(self, session_id: str) -> Usage:
        query = "SELECT usage FROM usage WHERE session_id = ?"
        row = self._database.execute(query, [session_id]).fetchone()
        return Usage(**json.loads(row[0])) if row else Usage()

    def add_usage(self, session_id: str, usage: Usage) -> None:
        total = json.dumps(asdict(self.usage_of(session_id) + usage))
        self._write("INSERT OR REPLACE INTO usage VALUES (?, ?)", [session_id, total])

    def forget(self, session_id: str) -> None:
        """Remove all about a session that was deleted."""
        self.remove(session_id)
        self._write("DELETE FROM usage WHERE session_id = ?", [session_id])

    def _write(self, statement: str, values: Sequence[object]) -> bool:
        with self._database as database:
            return database.execute(statement, values).rowcount > 0


def _today() -> str:
    return time.strftime("%Y-%m-%d")

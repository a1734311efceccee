"""A plugin's SQLite database: versioned, migrated on opening, and safe against crashes."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..protocol.errors import HostError

if TYPE_CHECKING:
    from .bridge import RuntimeBridge


def open_database(bridge: RuntimeBridge, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open the database in `bridge.data_dir`. It is closed when the bridge closes.

    Each migration is an SQL script that runs once. Their count is the format version, so only ever
    append to them.
    """
    path = bridge.data_dir / "data.sqlite"
    try:
        with ExitStack() as on_failure:
            database = sqlite3.connect(path)
            on_failure.callback(bridge.defer(database.close).release)
            database.row_factory = sqlite3.Row
            if (version := _version(database)) > len(migrations):
                raise HostError(
                    f"{path} has format {version}, and this version reads up to {len(migrations)}."
                    " Upgrade to open it.",
                    kind="unsupported_format",
                )
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            for number, script in enumerate(migrations[version:], version + 1):
                _migrate(database, number, script)
            on_failure.pop_all()
    except sqlite3.Error as error:
        raise HostError(
            f"Cannot open {path}: {error}. Fix that, or move the file away to start with no data.",
            kind="storage",
        ) from None
    return database


def _migrate(database: sqlite3.Connection, number: int, script: str) -> None:
    """Apply one migration, unless another Host on the same home has just done so."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        if _version(database) < number:
            for statement in _statements(script):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {number}")


def _statements(script: str) -> Iterator[str]:
    """Split a script into statements. `executescript` would commit first, and lose the lock."""
    statement = ""
    for piece in script.split(";"):
        if sqlite3.complete_statement(statement := f"{statement}{piece};"):
            yield statement
            statement = ""
    yield statement


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])

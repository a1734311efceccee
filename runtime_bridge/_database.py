"""A plugin's SQLite file, with a format version, in a mode that a crash cannot damage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._errors import HostError

if TYPE_CHECKING:
    import sqlite3

    from ._bridge import RuntimeBridge


def open_database(bridge: RuntimeBridge, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open the database in `bridge.data_dir` until the bridge closes.

    Each migration is an SQL script that runs once, and their count is the format's version. So
    only ever append to them.
    """
    import sqlite3

    path = bridge.data_dir / "data.sqlite"
    try:
        database = sqlite3.connect(path)
        bridge.defer(database.close)
        database.row_factory = sqlite3.Row
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        for number, script in enumerate(migrations[version:], version + 1):
            database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
    except sqlite3.Error as error:
        raise HostError(
            f"Cannot open {path}: {error}. Mend the cause, or move the file away to start anew.",
            kind="storage",
        ) from None
    if version > len(migrations):
        raise HostError(
            f"{path} has format {version}, and this version reads up to {len(migrations)}."
            " Upgrade to open it.",
            kind="unsupported_format",
        )
    return database

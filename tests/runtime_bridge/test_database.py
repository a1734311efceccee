import sqlite3
from contextlib import closing

import pytest

from runtime_bridge import HostError, open_database

NOTES = "CREATE TABLE notes (text)"


async def test_each_migration_runs_once(rig):
    async with rig.plugin() as first:
        open_database(first, [NOTES])
    database = open_database(rig.plugin(), [NOTES, "INSERT INTO notes VALUES ('a;b'); -- one"])
    assert [row["text"] for row in database.execute("SELECT * FROM notes")] == ["a;b"]


async def test_a_migration_that_fails_changes_nothing_and_keeps_no_lock(rig):
    bridge = rig.plugin()
    with pytest.raises(HostError, match="syntax error"):
        open_database(bridge, [f"{NOTES}; nonsense"])
    assert rig.kinds() == []
    open_database(bridge, [NOTES])


async def test_a_migration_that_another_host_has_just_run_is_no_failure(rig):
    bridge = rig.plugin()

    class Overtaken(list):
        def __getitem__(self, pending):
            with closing(sqlite3.connect(bridge.data_dir / "data.sqlite")) as other:
                other.executescript(f"{NOTES}; PRAGMA user_version = 1")
            return super().__getitem__(pending)

    database = open_database(bridge, Overtaken([NOTES]))
    assert database.execute("SELECT * FROM notes").fetchall() == []

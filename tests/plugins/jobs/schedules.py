"""Schedules that run when a test says so, and never by the clock."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta


def rarely():
    """Once a year. Its last time was yesterday, which is not too late to catch up on."""
    yesterday = datetime.now(UTC) - timedelta(days=1)
    return {"cron": f"0 0 {yesterday.day} {yesterday.month} *", "catch_up_seconds": 7 * 86_400}


def make_due(host, name):
    """One machine's queue catches up on that time when it next looks."""
    with closing(sqlite3.connect(next(host.home.rglob("jobs/data.sqlite")))) as database, database:
        database.execute("UPDATE schedules SET handled_until = 0 WHERE name = ?", [name])

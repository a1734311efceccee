"""One machine's jobs and schedules, in SQLite."""

import json
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property

from runtime_bridge import RuntimeBridge, open_database
from runtime_bridge.protocol import JobStatus

from .job import Job, timestamp
from .selection import Selection, Tally
from .spec import Schedule

_MIGRATIONS = [
    """CREATE TABLE jobs (
        job_id TEXT PRIMARY KEY, status TEXT, schedule TEXT, job TEXT, finished TEXT
    );
    CREATE INDEX by_end ON jobs (finished);
    CREATE INDEX by_status ON jobs (status);
    CREATE TABLE schedules (name TEXT PRIMARY KEY, schedule TEXT, handled_until REAL)""",
    "-- Format 2: the JSON of a job or a schedule has fields that format 1 lacks.",
]

# As `Job.batch` and `Job.state`. Only a running job's JSON is read, since the others' may be large.
_BATCH = "coalesce(schedule, substr(job_id, 1, instr(job_id, '-') - 1))"
_STATE = """CASE WHEN status != 'running' THEN status
    WHEN json_array_length(job, '$.approvals') THEN 'waiting' ELSE status END"""


class JobStore:
    """The SQLite tables of jobs and schedules, created at first use."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge

    @property
    def exists(self) -> bool:
        return any(self._bridge.data_dir.iterdir())

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = open_database(self._bridge, _MIGRATIONS)
        database.execute("PRAGMA synchronous = FULL")  # a job must be on disk before it acts
        return database

    def save(self, jobs: Iterable[Job]) -> None:
        rows = (
            [job.job_id, job.status, job.schedule, json.dumps(vars(job)), job.finished]
            for job in jobs
        )
        with self._database as database:
            database.executemany(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?) ON CONFLICT (job_id) DO UPDATE"
                " SET status = excluded.status, job = excluded.job, finished = excluded.finished",
                rows,
            )

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._select("job_id = ?", job_id)), None)

    def oldest(self, status: JobStatus, limit: int = -1) -> list[Job]:
        return self._select("status = ? ORDER BY rowid LIMIT ?", status, limit)

    def newest(self, wanted: Selection, limit: int) -> list[Job]:
        condition, values = _newest(wanted, limit)
        return self._select(condition, *values)

    def tally(self, wanted: Selection, limit: int) -> list[Tally]:
        condition, values = _newest(wanted, limit)
        query = f"SELECT {_BATCH}, schedule, {_STATE} FROM jobs WHERE {condition}"
        rows = self._database.execute(query, values)
        return [Tally(batch, bool(schedule), state) for batch, schedule, state in rows]

    def retried(self, since: str) -> set[str]:
        rows = self._database.execute(
            "SELECT json_extract(job, '$.retry_of') FROM jobs"
            " WHERE finished IS NULL OR finished >= ?",
            [since],
        )
        return {job_id for (job_id,) in rows if job_id}

    def prune(self, ended_before: datetime) -> None:
        self._change("DELETE FROM jobs WHERE finished < ?", timestamp(ended_before))

    def is_active(self, schedule: str) -> bool:
        return bool(self._select("status IN ('queued', 'running') AND schedule = ?", schedule))

    def schedules(self) -> list[tuple[Schedule, datetime]]:
        """Return each schedule, with the time up to which its runs have been handled."""
        return [
            (Schedule.model_validate_json(text), datetime.fromtimestamp(until, UTC))
            for _, text, until in self._database.execute("SELECT * FROM schedules")
        ]

    def add_schedule(self, schedule: Schedule, now: datetime) -> bool:
        row = schedule.name, schedule.model_dump_json(), now.timestamp()
        return self._change("INSERT OR IGNORE INTO schedules VALUES (?, ?, ?)", *row)

    def replace_schedule(self, schedule: Schedule, now: datetime) -> bool:
        """The new times count from `now`, so that a change does not start a missed run."""
        row = schedule.model_dump_json(), now.timestamp(), schedule.name
        return self._change(
            "UPDATE schedules SET schedule = ?, handled_until = ? WHERE name = ?", *row
        )

    def advance_schedule(self, name: str, until: datetime) -> None:
        self._change(
            "UPDATE schedules SET handled_until = ? WHERE name = ?", until.timestamp(), name
        )

    def remove_schedule(self, name: str) -> bool:
        return self._change("DELETE FROM schedules WHERE name = ?", name)

    def _select(self, condition: str, *values: object) -> list[Job]:
        rows = self._database.execute(f"SELECT job FROM jobs WHERE {condition}", values)
        return [Job(**json.loads(row["job"])) for row in rows]

    def _change(self, statement: str, *values: object) -> bool:
        with self._database as database:
            return database.execute(statement, values).rowcount > 0


def _newest(wanted: Selection, limit: int) -> tuple[str, list[object]]:
    """A condition for the newest selected jobs, and its values."""
    conditions = [f"{_STATE} IN ({', '.join('?' * len(wanted.states))})"]
    values: list[object] = [*wanted.states]
    if wanted.prefix:
        conditions.append("job_id GLOB ?")
        values.append(f"{wanted.prefix}*")
    if wanted.batch:
        conditions.append(f"job_id GLOB ? AND {_BATCH} = ?")  # the glob uses the index
        values += [f"{wanted.batch}-*", wanted.batch]
    return f"{' AND '.join(conditions)} ORDER BY rowid DESC LIMIT ?", [*values, limit]

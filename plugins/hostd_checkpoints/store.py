"""Takes checkpoints, remembers them by name, and prunes them."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge, open_database

from .shadow import Shadow, Snapshot
from .survey import TooLarge, last_tidied

if TYPE_CHECKING:
    import sqlite3

SNAPSHOT_TIMEOUT = 60.0
REST_AFTER_TOO_LARGE = 600.0
MAX_PER_FOLDER = 1_000

_MIGRATIONS = [
    """CREATE TABLE checkpoints (
        name TEXT PRIMARY KEY, session_id TEXT, root BLOB, time REAL,
        tree TEXT, left_out TEXT, problem TEXT, seq INTEGER
    );
    CREATE INDEX by_root ON checkpoints (root, time)"""
]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    root: Path
    snapshot: Snapshot | None
    problem: str | None = None
    """Why there is no snapshot."""
    seq: int | None = None
    """For what a rewind replaced: the event that rewound the conversation."""


class Store:
    def __init__(self, bridge: RuntimeBridge, keep_days: float) -> None:
        self._bridge = bridge
        self._keep = keep_days * 86_400
        self._queues: WeakValueDictionary[Path, anyio.Lock] = WeakValueDictionary()

    @cached_property
    def _database(self) -> "sqlite3.Connection":
        return open_database(self._bridge, _MIGRATIONS)

    @asynccontextmanager
    async def shadow(self, root: Path) -> AsyncIterator[Shadow]:
        shadow = Shadow(self._bridge, self._folder_of(root), root)
        async with self._queues.setdefault(root, anyio.Lock()), shadow.locked():
            yield shadow

    async def take(self, name: str, session_id: str, root: Path, hidden: Sequence[str]) -> None:
        """Once for each name. A failure is kept in the snapshot's place, for a rewind to tell."""
        async with self.shadow(root) as shadow:
            if self.get(name):
                return
            checkpoint = Checkpoint(root, None, self._recent_refusal(root))
            if not checkpoint.problem:
                checkpoint = await self._attempt(shadow, root, hidden)
            self.put(name, session_id, checkpoint)

    def get(self, name: str) -> Checkpoint | None:
        row = self._database.execute("SELECT * FROM checkpoints WHERE name = ?", [name]).fetchone()
        if row is None:
            return None
        snapshot = None
        if row["tree"]:
            snapshot = Snapshot(row["tree"], json.loads(row["left_out"]), row["time"])
        return Checkpoint(Path(os.fsdecode(row["root"])), snapshot, row["problem"], row["seq"])

    def newest(self, prefix: str, session_id: str, limit: int) -> list[Checkpoint]:
        query = "SELECT name FROM checkpoints WHERE name GLOB ? AND session_id = ?"
        rows = self._database.execute(
            f"{query} ORDER BY rowid DESC LIMIT ?", [f"{prefix}*", session_id, limit]
        )
        return [checkpoint for row in rows if (checkpoint := self.get(row["name"]))]

    def put(self, name: str, session_id: str, checkpoint: Checkpoint) -> None:
        taken = checkpoint.snapshot
        row = [name, session_id, bytes(checkpoint.root), taken.time if taken else time.time()]
        content = [taken.tree, json.dumps(taken.left_out)] if taken else [None, None]
        with self._database as database:
            database.execute(
                "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [*row, *content, checkpoint.problem, checkpoint.seq],
            )

    async def delete_session(self, session_id: str) -> None:
        await self._delete("session_id = ?", session_id)

    async def prune(self) -> None:
        await self._delete(
            "time < ? OR name IN (SELECT name FROM (SELECT name, row_number() OVER"
            " (PARTITION BY root ORDER BY time DESC) AS age FROM checkpoints) WHERE age > ?)",
            time.time() - self._keep,
            MAX_PER_FOLDER,
        )

    async def _attempt(self, shadow: Shadow, root: Path, hidden: Sequence[str]) -> Checkpoint:
        try:
            with anyio.fail_after(SNAPSHOT_TIMEOUT):
                return Checkpoint(root, await shadow.snapshot(hidden))
        except TooLarge as error:
            problem = str(error)
            self.put(f"large:{self._folder_of(root).name}", "", Checkpoint(root, None, problem))
        except TimeoutError:
            problem = f"Reading {root} took over {SNAPSHOT_TIMEOUT:g} s."
            self.put(f"slow:{self._folder_of(root).name}", "", Checkpoint(root, None, problem))
        except (HostError, OSError) as error:
            problem = str(error)
        self._bridge.log.warning("no checkpoint", cause=problem)
        return Checkpoint(root, None, problem)

    def _recent_refusal(self, root: Path) -> str | None:
        """Finding out that a folder is too large is slow, so it is not done in every turn."""
        folder, since = self._folder_of(root).name, time.time() - REST_AFTER_TOO_LARGE
        tidied = last_tidied(root) + 1  # a file's time lags behind the clock
        row = self._database.execute(
            "SELECT problem FROM checkpoints WHERE name = ? AND time > ? OR name = ? AND time > ?",
            [f"slow:{folder}", since, f"large:{folder}", max(since, tidied)],
        ).fetchone()
        return str(row["problem"]) if row else None

    async def _delete(self, condition: str, *values: object) -> None:
        with self._database as database:
            query = f"SELECT DISTINCT root FROM checkpoints WHERE {condition}"
            roots = [row["root"] for row in database.execute(query, values)]
            database.execute(f"DELETE FROM checkpoints WHERE {condition}", values)
        for root in roots:
            try:
                await self._free_unused(Path(os.fsdecode(root)))
            except (HostError, OSError) as error:  # one folder must not keep the others' space
                self._bridge.log.warning("checkpoints not pruned", cause=str(error))

    async def _free_unused(self, root: Path) -> None:
        async with self.shadow(root) as shadow:
            query = "SELECT DISTINCT tree FROM checkpoints WHERE root = ? AND tree IS NOT NULL"
            trees = [row["tree"] for row in self._database.execute(query, [bytes(root)])]
            if not trees:
                await anyio.to_thread.run_sync(shutil.rmtree, self._folder_of(root))
            elif root.is_dir():
                await shadow.prune(trees)

    def _folder_of(self, root: Path) -> Path:
        return self._bridge.data_dir / hashlib.sha256(bytes(root)).hexdigest()[:16]

"""Migrates the checkpoints of 0.1.0, one folder at a time, when it is first needed.

Such a checkpoint is only a git tree from before its turn. So the turn's change is taken to be the
difference to the folder's next checkpoint, or to the files as they are now.
"""

import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge, status_of

from .git import Git
from .locks import locked
from .objects import Objects
from .past import PastTurn, turns_in_log
from .record import Record
from .scan import MOVED_IN
from .tracker import Tracker
from .versions import ABSENT, Change, Version, is_within

CLOCK_SLACK = 2.0

_SAVED_LATER = "It was saved after the turn had ended, so the change may be yours."

Files = Mapping[str, Version]


class Migration:
    """Turns the old table of trees into recorded changes, and deletes the old repositories."""

    def __init__(
        self, bridge: RuntimeBridge, record: Record, objects: Objects, tracker: Tracker
    ) -> None:
        self._bridge = bridge
        self._record = record
        self._objects = objects
        self._tracker = tracker

    async def convert(self, roots: Collection[str]) -> None:
        """Migrate these folders' checkpoints, if they have any. The `Objects` must be in use."""
        for root in filter(self._rows, roots):
            async with locked(self._bridge.data_dir / "locks" / "migration"):
                if rows := self._rows(root):
                    await self._convert(root, rows)
                    await self.remove_unused()

    async def remove_unused(self) -> None:
        rows = self._record.database.execute("SELECT DISTINCT root FROM checkpoints")
        used = {self._folder_of(os.fsdecode(row[0])) for row in rows}
        for folder in set(self._bridge.data_dir.glob("[0-9a-f]" * 16)) - used:
            await anyio.to_thread.run_sync(shutil.rmtree, folder)

    def _rows(self, root: str) -> list[sqlite3.Row]:
        query = "SELECT * FROM checkpoints WHERE root = ? ORDER BY time"
        return self._record.database.execute(query, [os.fsencode(root)]).fetchall()

    def _folder_of(self, root: str) -> Path:
        return self._bridge.data_dir / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]

    async def _convert(self, root: str, rows: list[sqlite3.Row]) -> None:
        git = self._objects.git_with(self._folder_of(root) / "objects")
        found = await self._tracker.survey(root, _left_out(root, rows[-1]))
        now = {each.path: each for each in found if not (each.git_dir or each.after.is_folder)}
        turns: dict[str, PastTurn] = {}
        for session_id in {row["session_id"] for row in rows}:
            with suppress(HostError):
                turns |= await turns_in_log(self._bridge, session_id)
        changes, problems = [], []
        for row, following in zip(rows, [*rows[1:], None], strict=True):
            try:
                before, after = await _sides(git, root, row, following, now)
            except HostError as error:
                problems.append((f"Its tree cannot be read: {error}.", row["name"]))
                continue
            ended = turns[row["name"]].ended if row["name"] in turns else row["time"]
            skipped = _left_out(root, row) | _left_out(root, following or row)
            for change in _changes(before, after, now, row["time"], ended):
                if not is_within(change.path, skipped):
                    changes.append((row["name"], change))
        versions = (version for _, change in changes for version in (change.before, change.after))
        await self._objects.fetch({version.blob for version in versions if version.blob}, git)
        with self._record.database as database:
            self._record.insert_changes(changes)
            database.executemany("UPDATE actions SET problem = ? WHERE name = ?", problems)
            database.execute("DELETE FROM checkpoints WHERE root = ?", [os.fsencode(root)])


async def _sides(
    git: Git, root: str, row: sqlite3.Row, following: sqlite3.Row | None, now: Mapping[str, Change]
) -> tuple[Files, Files]:
    """Return the files before and after a checkpoint's turn, or at least those that differ."""
    before, after = {}, {}
    if following:
        fields = await git.fields("diff-tree", "-r", "-z", row["tree"], following["tree"])
        for facts, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old, new, _ = facts.removeprefix(":").split()
            before[f"{root}/{name}"] = _version(old_mode, old, now.get(f"{root}/{name}"))
            after[f"{root}/{name}"] = _version(new_mode, new, now.get(f"{root}/{name}"))
        return before, after
    for entry in await git.fields("ls-tree", "-r", "-z", row["tree"]):
        facts, name = entry.split("\t", 1)
        mode, _, blob = facts.split()
        before[f"{root}/{name}"] = _version(mode, blob, now.get(f"{root}/{name}"))
    return before, {p: each.after for p, each in now.items() if p in before or not each.ignored}


def _version(git_mode: str, blob: str, now: Change | None) -> Version:
    """A tree knows only the run bit, so a file that is still there lends the rest of its mode."""
    if not (mode := int(git_mode, 8)):
        return ABSENT
    version = Version(mode, blob)
    if now and now.after.mode & 0o170100 == mode & 0o170100:
        return Version(now.after.mode, blob)
    return version if version.is_file else Version(mode | 0o777, blob)


def _changes(
    before: Files, after: Files, now: Mapping[str, Change], started: float, ended: float
) -> Iterator[Change]:
    departed = {version.content for path, version in before.items() if after.get(path) != version}
    for path in before.keys() | after.keys():
        change = Change(path, before.get(path, ABSENT), after.get(path, ABSENT), started)
        if change.before == change.after:
            continue
        if (current := now.get(path)) and (status := status_of(Path(path))):
            change = replace(change, ignored=current.ignored)
            if current.after == change.after and status.st_mtime > ended + CLOCK_SLACK:
                change = replace(change, doubt=_SAVED_LATER)
            elif status.st_ctime < started - CLOCK_SLACK and change.after.content not in departed:
                change = replace(change, doubt=MOVED_IN)
        yield change


def _left_out(root: str, row: sqlite3.Row) -> set[str]:
    return {f"{root}/{path}" for path in json.loads(row["left_out"])}

"""Lists and searches stored sessions without opening them, from an index of their logs.

For a list, a log's first lines are enough, unless a mark beside it says that they were overruled.
Whole logs are read for a search: each once, and then only what was appended.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import anyio

from runtime_bridge import protocol

from ..derived import Bookmark, Database, DerivedIndex, storable
from ..slices import sliced
from .log import FILE_NAME, parse_event
from .state import DAMAGE, Settings, State

T = TypeVar("T")

UPDATED_MARK = "updated"
LISTED = frozenset({"title", "cwd", "agent"})
"""What `session.updated` can change in a summary."""

_HEAD_BYTES = 16 << 10
_MAX_FIRST_LINE = 4 << 20
_SNIPPET = 160
_MAX_FOLDERS = 100
_LOGS_PER_TRANSACTION = 200
_OF_SETTINGS = ("cwd", "agent", "parent", "origin")
_MATTERS = re.compile(rb'"(message"|session\.|turn\.started")')
_UNREADABLE = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS sessions (
        id PRIMARY KEY, modified, cwd, place, summary, whole, end, checksum, size, changed
    );
    CREATE INDEX IF NOT EXISTS by_time ON sessions (modified, id);
    CREATE TABLE IF NOT EXISTS said (id, start, length, folded);
    CREATE INDEX IF NOT EXISTS by_session ON said (id)
"""

_Row = tuple[str, dict[str, str]]
"""A summary as JSON, and the fields to add to it."""


class StoredLog(NamedTuple):
    """A session's log as the file system describes it. These sort by their last change."""

    modified: float
    session_id: str
    size: int
    changed: int


class _Depth(NamedTuple):
    """What a question needs in the index: how many of the newest logs, and how much of each."""

    logs: int | None
    whole: bool


async def newest_first(folder: Path) -> list[StoredLog]:
    """Every log in the sessions folder."""
    logs = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        async for entry in sliced(entries):
            with suppress(OSError):
                status = os.stat(f"{entry.path}/{FILE_NAME}")  # noqa: PTH116 (many thousand times)
                logs.append(
                    StoredLog(status.st_mtime, entry.name, status.st_size, status.st_ctime_ns)
                )
    return sorted(logs, reverse=True)


def summary(
    session_id: str, state: State, modified: float, running: Container[str]
) -> protocol.SessionSummary:
    """A session as it is listed. `running` has the ids of those that are in a turn."""
    updated = datetime.fromtimestamp(modified, UTC).isoformat(timespec="milliseconds")
    return {
        "session_id": session_id,
        "cwd": state.settings.cwd,
        "title": state.title,
        "agent": state.settings.agent,
        "parent": state.settings.parent,
        "origin": state.settings.origin,
        "forked_from": state.forked_from,
        "created": state.created or "",
        "running": session_id in running,
        "updated": updated.replace("+00:00", "Z"),
    }


def state_from_head(path: Path) -> State:
    """A session's state as the first lines of its log give it."""
    with suppress(OSError), path.open("rb") as file:
        return _fold_head(file)
    return State()


def _fold_head(file: BinaryIO) -> State:
    state, room = State(), _MAX_FIRST_LINE
    while not state.title and (line := file.readline(room)):
        room = _HEAD_BYTES if room == _MAX_FIRST_LINE else room - len(line)
        with suppress(*DAMAGE):
            if event := parse_event(line):
                state.apply(event)
    return state


class SessionIndex(DerivedIndex):
    """Finds the sessions in a folder, the most recently changed first."""

    def __init__(self, folder: Path, path: Path) -> None:
        super().__init__(path, _SCHEMA)
        self._folder = folder
        self._scans = anyio.CapacityLimiter(4)  # each holds a list of all logs

    async def newest(
        self, cwd: str | None, limit: int | None, running: Container[str]
    ) -> list[protocol.SessionSummary]:
        """The sessions that work in `cwd`, or all."""
        depth = _Depth(logs=None if cwd else limit, whole=False)
        return await self._find(partial(_newest, cwd, limit), depth, running)

    async def search(
        self, query: str, limit: int, running: Container[str]
    ) -> list[protocol.SessionMatch]:
        """The sessions with every word of `query` in their id, folder, and title or one message."""
        words = list(dict.fromkeys(storable(query).casefold().split()))
        question = partial(_search, self._folder, words, limit)
        return await self._find(question, _Depth(logs=None, whole=True), running)

    async def folders(self, skip_origin: str | None) -> list[str]:
        """The folders of the latest sessions, other than sub-agents' and those of some origin."""
        return await self._answer(partial(_folders, skip_origin), _Depth(logs=None, whole=False))

    async def forget(self, session_id: str) -> None:
        """Erase what the index has of a deleted session."""
        await self.erase(partial(_forget_removed, self._folder, [session_id]))

    async def _find(
        self, question: Callable[[Database], list[_Row]], depth: _Depth, running: Container[str]
    ) -> list[Any]:
        rows = await self._answer(question, depth)
        found = (json.loads(text) | more for text, more in rows)
        return [each | {"running": each["session_id"] in running} async for each in sliced(found)]

    async def _answer(self, question: Callable[[Database], T], depth: _Depth) -> T:
        async with self._scans:
            # As plain tuples, since pickling named ones takes ten times as long.
            logs = [tuple(log) async for log in sliced(await newest_first(self._folder))]
            return await self.ask(partial(_update, self._folder, logs, depth), question)


def _update(folder: Path, found: list[tuple[Any, ...]], depth: _Depth, database: Database) -> None:
    logs = list(map(StoredLog._make, found))
    rows = database.execute("SELECT modified, id, size, changed, whole FROM sessions").fetchall()
    known = {row[1] for row in rows}
    _forget_removed(folder, known - {log.session_id for log in logs}, database)
    current = {row[:4] for row in rows if row[4] or not depth.whole}
    # A known log that has become older, as an imported one does, must lose its place too.
    needed = len(logs) if depth.logs is None else depth.logs
    stale = (
        log.session_id
        for place, log in enumerate(logs)
        if log not in current and (place < needed or log.session_id in known)
        if storable(log.session_id) == log.session_id
    )
    while batch := list(islice(stale, _LOGS_PER_TRANSACTION)):
        with database.writing():
            for session_id in batch:
                database.step()
                path = f"{folder}/{session_id}"
                whole = depth.whole or os.access(f"{path}/{UPDATED_MARK}", os.F_OK)
                with suppress(*_UNREADABLE), open(f"{path}/{FILE_NAME}", "rb") as file:  # noqa: PTH123
                    _index(database, session_id, file, whole=whole)


def _forget_removed(folder: Path, session_ids: Collection[str], database: Database) -> None:
    for session_id in session_ids:
        database.step()
        if not (folder / session_id / FILE_NAME).exists():  # else it is newer than our list
            with database.writing():
                database.execute("DELETE FROM sessions WHERE id = ?", [session_id])
                database.execute("DELETE FROM said WHERE id = ?", [session_id])


def _index(database: Database, session_id: str, file: BinaryIO, *, whole: bool) -> None:
    status, state, end = os.fstat(file.fileno()), State(), 0
    stored = "SELECT summary, end, checksum, size, changed FROM sessions WHERE id = ? AND whole"
    if row := database.execute(stored, [session_id]).fetchone():
        if (mark := Bookmark(*row[1:])).still_fits(file, status):
            state, end, whole = _state_of(json.loads(row[0])), mark.end, True
        else:
            database.execute("DELETE FROM said WHERE id = ?", [session_id])
    if whole:
        end = _index_messages(database, session_id, file, state, end)
    else:
        state = _fold_head(file)
    listed = json.dumps(summary(session_id, state, status.st_mtime, ()))
    cwd = storable(state.settings.cwd)
    fields = session_id, status.st_mtime, cwd, f"{session_id} {cwd}".casefold(), listed, whole
    database.execute(
        "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [*fields, *Bookmark.at(file, end, status)],
    )


def _index_messages(
    database: Database, session_id: str, file: BinaryIO, state: State, start: int
) -> int:
    """Fold a log into `state` from `start` on, and return where its whole lines end."""
    end = file.seek(start)
    for line in file:
        database.step()
        event = parse_event(line) if _MATTERS.search(line, 0, 100) else None
        if not (event or line.endswith(b"\n")):  # it is still being written
            break
        if event:
            with suppress(*DAMAGE):
                state.apply(event)
            if text := _said(event):
                said = session_id, end, len(line), storable(text).casefold()
                database.execute("INSERT INTO said VALUES (?, ?, ?, ?)", said)
        end += len(line)
    return end


def _state_of(listed: dict[str, Any]) -> State:
    settings = Settings(**{name: listed[name] for name in _OF_SETTINGS})
    return State(settings, listed["title"], listed["created"], listed["forked_from"])


def _said(event: dict[str, Any]) -> str:
    searched = event["type"] != "turn.started" and not event.get("source")
    return str(event.get("text") or event.get("title") or "") if searched else ""


def _newest(cwd: str | None, limit: int | None, database: Database) -> list[_Row]:
    rows = database.rows(
        "SELECT summary FROM sessions WHERE ?1 = '' OR cwd = ?1"
        " ORDER BY modified DESC, id DESC LIMIT ?2",
        [storable(cwd or ""), limit or -1],
    )
    return [(text, {}) for (text,) in rows]


def _folders(skip_origin: str | None, database: Database) -> list[str]:
    rows = database.rows(
        "SELECT cwd FROM sessions"
        " WHERE cwd != '' AND json_extract(summary, '$.parent') IS NULL"
        " AND instr(json_extract(summary, '$.origin'), ?) IS NOT 1"
        " GROUP BY cwd ORDER BY max(modified) DESC LIMIT ?",
        [skip_origin and storable(skip_origin), _MAX_FOLDERS],
    )
    return [cwd for (cwd,) in rows]


def _search(folder: Path, words: list[str], limit: int, database: Database) -> list[_Row]:
    numbers = range(2, len(words) + 2)
    in_place = "".join(f" AND instr(place, ?{n})" for n in numbers)
    in_either = "".join(f" AND (instr(place, ?{n}) OR instr(folded, ?{n}))" for n in numbers)
    rows = database.rows(
        "SELECT summary, sessions.id, start, length FROM sessions LEFT JOIN said ON said.rowid ="
        f" (SELECT rowid FROM said WHERE id = sessions.id {in_either} ORDER BY rowid LIMIT 1)"
        f" WHERE start IS NOT NULL OR (TRUE {in_place})"
        " ORDER BY modified DESC, sessions.id DESC LIMIT ?1",
        [limit, *words],
    )
    found = []
    for listed, session_id, start, length in rows:
        database.step()
        if start is None:  # nothing was said in it yet
            found.append((listed, {"snippet": ""}))
            continue
        with suppress(*_UNREADABLE), (folder / session_id / FILE_NAME).open("rb") as file:
            if event := parse_event(os.pread(file.fileno(), length, start)):
                found.append((listed, {"snippet": _snippet(_said(event), words)}))
    return found


def _snippet(text: str, words: list[str]) -> str:
    start = max(text.casefold().find(words[0] if words else "") - _SNIPPET // 3, 0)
    return " ".join(text[start : start + _SNIPPET].split())

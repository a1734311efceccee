"""Finds stored sessions without opening them. Listing reads only the first lines of each log."""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from runtime_bridge import protocol

from .log import FILE_NAME, parse_event
from .state import DAMAGE, State

TITLE_FILE = "title"

_HEAD_BYTES = 16 << 10
_MAX_FIRST_LINE = 4 << 20
_SNIPPET = 160


def newest_first(folder: Path) -> Iterator[tuple[Path, float]]:
    logs = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                path = f"{entry.path}/{FILE_NAME}"
                logs.append((os.stat(path).st_mtime_ns, path))  # noqa: PTH116 (ten thousand times)
    return ((Path(path), modified / 1e9) for modified, path in sorted(logs, reverse=True))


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
        "created": state.created or "",
        "running": session_id in running,
        "updated": updated.replace("+00:00", "Z"),
    }


def state_from_head(path: Path) -> State:
    state = State()
    with suppress(OSError), path.open("rb") as file:
        for line in [file.readline(_MAX_FIRST_LINE), *file.read(_HEAD_BYTES).split(b"\n")]:
            with suppress(*DAMAGE):
                if event := parse_event(line):
                    state.apply(event)
            if state.title:
                break
    with suppress(OSError):
        state.title = path.with_name(TITLE_FILE).read_text("utf-8", "replace")
    return state


def search(folder: Path, query: str, running: Container[str]) -> Iterator[protocol.SessionMatch]:
    """The sessions in which a message or the title has every word, newest first."""
    words = query.casefold().split()
    for path, modified in newest_first(folder):
        with suppress(OSError):
            texts = (text for text in _said_in(path) if all(w in text.casefold() for w in words))
            if text := next(texts, None):
                start = max(text.casefold().find(words[0] if words else "") - _SNIPPET // 3, 0)
                snippet = " ".join(text[start : start + _SNIPPET].split())
                found = summary(path.parent.name, state_from_head(path), modified, running)
                yield {**found, "snippet": snippet}


def _said_in(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for line in file:
            wanted = b'"message"' in line[:100] or b'"session.' in line[:100]
            if wanted and (event := parse_event(line)) and not event.get("source"):
                yield str(event.get("text") or event.get("title") or "")

"""Lays out changed files for a terminal. A new `.venv` must not hide the one edited line. Pure."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from hostd.client.terminal import one_line

from .describe import Style, plural, styled_diff

_MOST = 200
_CROWDED = 100


def change_lines(changes: Mapping[str, Any]) -> Iterator[tuple[str, Style]]:
    """The diff, the list of files, and what is left alone."""
    files = changes["files"]
    folded = _folded(files) if len(files) > _MOST else {}
    if diff := _without(changes["diff"], folded):
        yield from styled_diff(diff)
    rows = Counter((file["change"], folded.get(file["path"], file["path"])) for file in files)
    names = (
        f"{change:<9}{one_line(path)}" + (f" ({plural(count, 'file')})" if count > 1 else "")
        for (change, path), count in rows.items()
    )
    yield from _first(list(names))
    yield from ((one_line(note), None) for note in changes.get("notes", ()))
    if conflicts := changes["conflicts"]:
        yield "Conflicts:", "yellow"
        yield from _first([f"{one_line(e['path'])}: {e['reason']}" for e in conflicts])
    if changes["not_covered"]:
        yield "Not covered by checkpoints:", "yellow"
        yield from _first(_not_covered(changes["not_covered"], set(folded.values())))


def _not_covered(entries: Sequence[Mapping[str, str]], folded: Container[str]) -> list[str]:
    def place(path: str) -> str:
        return next((up for up in _folders(path) if up in folded), path)

    rows = Counter((place(each["path"]), each["reason"]) for each in entries)
    return [
        f"{one_line(path)}{f' ({count} in it)' * (path in folded)}: {reason}"
        for (path, reason), count in rows.items()
    ]


def _first(lines: Sequence[str]) -> Iterator[tuple[str, Style]]:
    yield from ((f"  {line}", None) for line in lines[:_MOST])
    if len(lines) > _MOST:
        yield f"  and {len(lines) - _MOST:,} more", None


def _folded(files: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """For each file, its topmost folder in which many files were all added, or all deleted."""
    counts = Counter((up, file["change"]) for file in files for up in _folders(file["path"]))
    totals = Counter(up for file in files for up in _folders(file["path"]))
    crowded = {
        up
        for (up, change), count in counts.items()
        if change != "modified" and count == totals[up] >= _CROWDED
    }
    paths = (file["path"] for file in files)
    return {path: up for path in paths for up in reversed(_folders(path)) if up in crowded}


def _folders(path: str) -> list[str]:
    return [path[: slash.end()] for slash in re.finditer("(?<=.)/", path)]


def _without(diff: str, paths: Mapping[str, str]) -> str:
    """The diff without the parts about these paths."""
    folders = tuple(f"diff --git {quote}a/{up}" for up in {*paths.values()} for quote in ("", '"'))
    parts = re.split(r"(?m)^(?=diff --git )", diff)
    return "".join(part for part in parts if not part.startswith(folders))

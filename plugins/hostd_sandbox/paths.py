"""Absolute paths as strings. pathlib would add milliseconds to every command."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path


def within(path: str, folders: Iterable[str]) -> bool:
    path += "/"
    return any(path.startswith(f"{folder}/") or folder == "/" for folder in folders)


def outermost(paths: Iterable[Path]) -> list[str]:
    kept: list[str] = []
    for path in sorted(map(str, paths), key=lambda path: path.rstrip("/") + "/"):
        if not within(path, kept[-1:]):
            kept.append(path)
    return kept


def parents(path: str) -> Iterator[str]:
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def is_real(path: str) -> bool:
    """It exists, and no link leads to it."""
    return os.access(path, os.F_OK) and not any(map(os.path.islink, (path, *parents(path))))


def way_to(protected: Iterable[str], writable: Sequence[str]) -> list[str]:
    """The writable folders above protected paths: renaming one would move them from protection."""
    above = {folder for path in protected for folder in parents(path)}
    return sorted(folder for folder in above if folder not in writable and within(folder, writable))

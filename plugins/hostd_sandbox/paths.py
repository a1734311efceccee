"""Absolute paths as strings. pathlib would add milliseconds to every command."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path


def within(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of the folders, or is inside one."""
    return f"{path}/".startswith(_prefixes(*folders))


@lru_cache(maxsize=256)
def _prefixes(*folders: str) -> tuple[str, ...]:
    return tuple(f"{folder.rstrip('/')}/" for folder in folders)


def outermost(paths: Iterable[Path]) -> list[str]:
    """Return the paths that are not inside another one of them."""
    prefixes: list[str] = []
    for prefix in sorted([f"{str(path).rstrip('/')}/" for path in paths]):
        if not (prefixes and prefix.startswith(prefixes[-1])):
            prefixes.append(prefix)
    return [prefix[:-1] or "/" for prefix in prefixes]


def parents(path: str) -> Iterator[str]:
    """Yield each folder above `path`, nearest first."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def is_real(path: str) -> bool:
    """Whether `path` exists, and no part of it is a symbolic link."""
    return os.access(path, os.F_OK) and not any(map(os.path.islink, (path, *parents(path))))


def writable_ancestors(protected: Iterable[str], writable: Sequence[str]) -> list[str]:
    """Return the writable folders above protected paths. Renaming one would lift the protection."""
    above = {folder for path in protected for folder in parents(path)}
    return sorted(folder for folder in above if folder not in writable and within(folder, writable))

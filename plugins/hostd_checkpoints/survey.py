"""Looks at a folder, without git, to decide what a snapshot takes."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runtime_bridge import HostError, read_text

MAX_NEW_FILE = 20 << 20
MAX_COPIED_FILES = 20_000
MAX_COPIED_BYTES = 512 << 20
CLOCK_SLACK = 2.0
"""Seconds by which a file's time may lag behind the clock."""


class TooLarge(HostError):
    kind = "too_large"


@dataclass(frozen=True, slots=True)
class Repository:
    """The user's own, which is only ever read."""

    index: Path
    objects: Path
    excludes: Sequence[Path]

    @classmethod
    def at(cls, root: Path) -> Self | None:
        own = root / ".git"
        if own.is_file():  # a linked worktree, or a submodule
            own = root / read_text(own).removeprefix("gitdir:").strip()
        if not (own / "index").is_file():
            return None
        common = own
        if (own / "commondir").is_file():
            common = own / read_text(own / "commondir").strip()
        excludes = [path for path in [common / "info" / "exclude"] if path.is_file()]
        return cls(own / "index", (common / "objects").resolve(), excludes)


def last_tidied(root: Path) -> float:
    """When a file last changed that decides how much of the folder a snapshot must copy."""
    files = (root / ".gitignore", root / ".git" / "index")
    return max((file.stat().st_mtime for file in files if file.is_file()), default=0)


def among(places: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a path is one of these, or inside one."""
    known = frozenset(places)

    def is_among(path: str) -> bool:
        while path and path not in known:
            path = path.rpartition("/")[0]
        return bool(path)

    return is_among


def sort_out(
    root: Path, changed: Sequence[str], new: Sequence[str], hidden: Iterable[str]
) -> tuple[list[str], list[str]]:
    """The files to copy, and what cannot be: too large, unreadable, or a nested repository."""
    is_hidden = among(hidden)
    wanted, left_out, total = [], [], 0
    for index, path in enumerate([*changed, *new]):
        if is_hidden(path):
            continue
        size = _size_of_file(f"{root}/{path}")
        if size is None or (size > MAX_NEW_FILE and index >= len(changed)):
            left_out.append(path.removesuffix("/"))
            continue
        wanted.append(path)
        total += size
        if len(wanted) > MAX_COPIED_FILES or total > MAX_COPIED_BYTES:
            raise TooLarge(
                f"{root} has over {MAX_COPIED_FILES:,} files or {MAX_COPIED_BYTES >> 20} MiB that"
                " are not committed. Commit them, or add them to .gitignore."
            )
    return wanted, left_out


def still_there(root: Path, paths: Iterable[str]) -> list[str]:
    """Those that are files, with no link on the way to them."""
    files = sort_out(root, list(paths), [], [])[0]
    return [path for path in files if (folder := (root / path).parent).resolve() == folder]


def untouched_since(root: Path, paths: Iterable[str], moment: float) -> list[str]:
    """By the time that no program can set, so a file out of an archive counts as touched."""
    found = []
    for path in paths:
        with suppress(OSError):  # a running turn has just removed it
            if os.lstat(f"{root}/{path}").st_ctime < moment - CLOCK_SLACK:
                found.append(path)
    return found


def in_the_way(root: Path, changes: Mapping[str, str]) -> Path | None:
    """A file that stands where one is to be added, and that the changes do not account for."""
    going = {root / path for path, change in changes.items() if change == "deleted"}
    for path in (Path(path) for path, change in changes.items() if change == "added"):
        steps = (root / step for step in (*reversed(path.parents), path))
        place = next((step for step in steps if not _is_folder(step)), root / path)
        for found in place.rglob("*") if _is_folder(place) else [place]:
            if os.path.lexists(found) and not _is_folder(found) and found not in going:
                return found
    return None


def unlike_their_blobs(root: Path, entries: Sequence[str], sizes: Sequence[str]) -> list[str]:
    """The index entries that cannot stand for the file: conflicts, submodules, flagged entries,
    and files that git changed on the way in (line endings, LFS), which shows in their size.
    """
    described = (entry.split("\t", 1) for entry in entries)
    return [
        path
        for (facts, path), size in zip(described, sizes, strict=True)
        if not facts.startswith("H ") or size != str(_size_of_file(f"{root}/{path}"))
    ]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _size_of_file(path: str) -> int | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    readable = stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)
    return status.st_size if readable or stat.S_ISLNK(status.st_mode) else None

"""Questions about paths that never raise, whatever the path holds."""

import os
from functools import lru_cache
from pathlib import Path


def exists(path: str | Path) -> bool:
    """Like `os.path.exists`, which takes three times as long for a missing file."""
    try:
        return os.access(path, os.F_OK)
    except ValueError:
        return False


@lru_cache(maxsize=2_048)
def joined(folder: Path, name: str) -> Path:
    """`folder / name`, for the paths that every turn needs. pathlib is slow to make a path."""
    return folder / name


def resolved(path: Path) -> Path:
    """Return the path without links if it exists, and otherwise unchanged."""
    return Path(os.path.realpath(path)) if exists(path) else path


def nearest_repository(cwd: Path) -> Path | None:
    """As `repository_root`, which is too slow for the CLI to import, but None outside git.

    An empty `.git` above `cwd`, which Codex's sandbox can leave in /tmp, is no repository.
    """
    if exists(cwd / ".git"):
        return cwd
    found = (up for up in cwd.parents if os.path.isfile(up / ".git") or exists(up / ".git/HEAD"))  # noqa: PTH113
    return next(found, None)

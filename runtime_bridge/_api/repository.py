"""Finds a session's project folder, on which the gate and all plugins must agree."""

import os
from contextlib import suppress
from pathlib import Path

from .paths import is_within


def repository_root(cwd: Path) -> Path:
    """Return the nearest folder with a `.git`, or else `cwd` itself.

    A repository that contains the home folder is for dotfiles, and does not count. Nor does an
    empty `.git` above `cwd`, which Codex's sandbox can leave in any folder that it made writable.
    """
    root = cwd
    while not os.access(marker := f"{root}/.git", os.F_OK) or (root != cwd and _is_empty(marker)):
        if root == (root := root.parent):
            return cwd
    if root == cwd:
        return cwd
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (pathlib may raise)
    return cwd if is_within(home, [root]) else root


def _is_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False

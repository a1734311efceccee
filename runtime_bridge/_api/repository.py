"""Finds a session's project folder, on which the gate and all plugins must agree."""

import os
from pathlib import Path

from .paths import is_within


def repository_root(cwd: Path) -> Path:
    """Return the nearest folder with a `.git`, or else `cwd` itself.

    A repository that contains the home folder is for dotfiles, and does not count.
    """
    root = cwd
    while not os.access(f"{root}/.git", os.F_OK):
        if root == (root := root.parent):
            return cwd
    if root == cwd:
        return cwd
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (pathlib may raise)
    return cwd if is_within(home, [root]) else root

"""Finds a session's project folder, on which the gate and all plugins must agree."""

import os
from pathlib import Path


def repository_root(cwd: Path) -> Path:
    """Return the nearest folder with a `.git`, or else `cwd` itself.

    A repository that contains the home folder is for dotfiles, and does not count.
    """
    root = next((up for up in (cwd, *cwd.parents) if os.access(up / ".git", os.F_OK)), cwd)
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (pathlib may raise)
    return cwd if home.is_relative_to(root) else root

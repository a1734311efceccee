"""Finds changes in the folders that scans leave out, such as node_modules.

Reading them at each command would cost more than all the rest. A change leaves a time behind, on
the entry or on its folder, so it is enough to look when somebody asks for a preview.
"""

import os
from collections.abc import Iterable

import anyio.from_thread

from .scan import clock_tick
from .versions import Change


def changed_folders(changes: Iterable[Change]) -> list[str]:
    """Return the unscanned folders in which anything has changed since. It blocks."""
    starts: dict[str, float] = {}
    for change in changes:
        if since := change.unscanned_since:
            starts[change.path] = min(since, starts.get(change.path, since))
    return [path for path, since in starts.items() if _has_changed(path, since)]


def _has_changed(path: str, since: float) -> bool:
    def is_later(status: os.stat_result) -> bool:
        return status.st_ctime > since - clock_tick(status.st_ctime)

    folders = [path]
    while folders:
        anyio.from_thread.check_cancelled()
        try:
            if is_later(os.lstat(folder := folders.pop())):
                return True
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif is_later(entry.stat(follow_symlinks=False)):
                        return True
        except PermissionError:  # which kept the agent out too
            continue
        except OSError:
            return True
    return False

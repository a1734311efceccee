"""A harness's state folders. They are outside hostd's home, which the sandbox hides.

There is one for each working folder and sandbox mode. A harness runs code from its state folder, so
a shared one would let a session plant code for a session with more rights.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from runtime_bridge import Turn

CACHE = "cache"
KEPT_CACHES = 4
CACHE_DAYS = 1
STATE_DAYS = 90

_DAY = 86_400


def state_folder(name: str, turn: Turn) -> Path:
    """Return a harness's state folder for this turn's working folder and sandbox mode."""
    base = Path(turn.env.get("XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path(from_home("~/.local/state", turn.env))
    digest = hashlib.sha256(os.fsencode(turn.cwd)).hexdigest()[:12]
    return base / "hostd/harnesses" / name / f"{turn.cwd.name[:40]}-{digest}" / turn.limits.mode


def note_use(state: Path) -> None:
    """Record the time of use on the parent folder, which the harness cannot write."""
    with suppress(OSError):
        os.utime(state.parent)


def prune_beside(state: Path) -> None:
    """Remove what the same harness has left for other working folders and no longer needs."""
    with suppress(OSError):
        folders = (each for each in state.parents[1].iterdir() if not each.is_symlink())
        ages = sorted(((time.time() - each.stat().st_mtime) / _DAY, each) for each in folders)
        for place, (days, folder) in enumerate(ages):
            if days > STATE_DAYS:
                shutil.rmtree(folder, ignore_errors=True)
            elif days > CACHE_DAYS and place >= KEPT_CACHES:
                for cache in folder.glob(f"*/{CACHE}"):
                    shutil.rmtree(cache, ignore_errors=True)


def from_home(text: str, env: Mapping[str, str]) -> str:
    """Expand a leading `~`, using the `HOME` of `env`."""
    if text.partition(os.sep)[0] != "~":
        return text
    return (env.get("HOME") or str(Path.home())) + text[1:]

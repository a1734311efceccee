"""A harness's state folders. They are outside hostd's home, which the sandbox hides.

There is one for each working folder and sandbox mode. A harness runs code from its state folder, so
a shared one would let a session plant code for a session with more rights.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from runtime_bridge import HostError, Turn

CACHE = "cache"
KEPT_CACHES = 4
CACHE_DAYS = 1
STATE_DAYS = 90

_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Furnishing:
    """The files and links that hostd puts into a harness's folders before it starts."""

    roots: Sequence[Path]
    """The harness can write below these, so no link there is followed."""
    files: Mapping[Path, str | None]
    """None removes one."""
    links: Mapping[Path, Path]

    def write(self) -> None:
        """Put each in place of what is there."""
        for path, content in {**self.files, **self.links}.items():
            try:
                with self._folder_of(path) as folder:
                    _replace(path.name, content, folder)
            except OSError as error:
                raise HostError(
                    f"Cannot write {path} for the harness: {error.strerror}. Remove what is there."
                ) from None

    @contextmanager
    def _folder_of(self, path: Path) -> Iterator[int]:
        root = next(root for root in self.roots if path.is_relative_to(root))
        with ExitStack() as opened:
            opened.callback(os.close, folder := os.open(root, os.O_DIRECTORY))
            for name in path.parent.relative_to(root).parts:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
                folder = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                opened.callback(os.close, folder)
            yield folder


def _replace(name: str, content: str | Path | None, folder: int) -> None:
    """Replace an entry in one step, since another session's harness may be reading it."""
    if content is None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        return
    draft = f".{name}.{os.urandom(6).hex()}"
    if isinstance(content, Path):
        os.symlink(content, draft, dir_fd=folder)
    else:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(draft, flags, 0o600, dir_fd=folder), "w", encoding="utf-8") as file:
            file.write(content)
    try:
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except IsADirectoryError:  # the harness has made its own
        os.unlink(draft, dir_fd=folder)


def state_folder(name: str, turn: Turn) -> Path:
    """Return a harness's state folder for this turn's working folder and sandbox mode."""
    base = Path(turn.env.get("XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path(turn.env.get("HOME") or Path.home(), ".local/state")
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

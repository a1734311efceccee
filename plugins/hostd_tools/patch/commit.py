"""Writing several files as one step.

All new content is first written beside its place, where a full disk does no harm. Only then do
files change places, by renaming, and each old one is kept until the last new one is in.
"""

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

from runtime_bridge import HostError

from ..files import resolve


@dataclass(slots=True)
class Change:
    """What is to become of one path."""

    path: Path
    found: os.stat_result | None
    """What was there when the patch was drafted."""
    exists: bool
    like: Path | None
    """The file whose mode, owner and attributes the new one takes."""
    content: bytes | None = None


def commit(changes: Sequence[Change]) -> None:
    transaction = _Transaction()
    try:
        for change in changes:
            transaction.stage(change)
        for change in changes:
            transaction.swap(change)
    except BaseException as error:
        problems = transaction.roll_back()
        if not isinstance(error, OSError):
            raise
        outcome = f"Undoing the patch failed: {problems}." if problems else "No file was changed."
        cause = f"Cannot write {change.path}: {error.strerror or error}."
        raise HostError(f"{outcome} {cause}", kind="write_failed") from None
    transaction.finish()


class _Transaction:
    def __init__(self) -> None:
        self._staged: dict[Path, Path] = {}
        self._backups: list[Path] = []
        self._undo: list[Callable[[], object]] = []

    def stage(self, change: Change) -> None:
        if change.content is None:
            return
        _check_unchanged(change)
        for folder in reversed(list(takewhile(lambda p: not p.exists(), change.path.parents))):
            folder.mkdir()
            self._undo.append(folder.rmdir)
        staged = self._staged[change.path] = _spare_name(change.path)
        # A private file's content is never open to others, even for a moment.
        with open(
            staged, "xb", opener=partial(os.open, mode=0o600 if change.like else 0o666)
        ) as file:
            self._undo.append(partial(staged.unlink, missing_ok=True))
            file.write(change.content)
        if change.like:
            original = change.like.stat()
            with suppress(PermissionError):
                os.chown(staged, original.st_uid, original.st_gid)
            shutil.copystat(change.like, staged)
            os.utime(staged)

    def swap(self, change: Change) -> None:
        path, staged = change.path, self._staged.get(change.path)
        _check_unchanged(change)
        if change.found:
            backup = _spare_name(path)
            _set_aside(path, backup, keep=staged is not None)
            self._backups.append(backup)
            self._undo.append(partial(_restore, backup, path))
        elif staged:
            path.touch(exist_ok=False)
            self._undo.append(path.unlink)
        if staged:
            staged.replace(path)

    def finish(self) -> None:
        for backup in self._backups:
            with suppress(OSError):
                backup.unlink()

    def roll_back(self) -> str:
        """Undo every step, and say which could not be undone."""
        problems = []
        for undo in reversed(self._undo):
            try:
                undo()
            except OSError as error:
                problems.append(str(error))
        return "; ".join(problems)


def _check_unchanged(change: Change) -> None:
    folder = change.path.parent
    if resolve(folder, ".") != folder or (
        change.found and _version(change.path.lstat()) != _version(change.found)
    ):
        raise OSError("it changed while the patch was being applied")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _spare_name(path: Path) -> Path:
    return path.with_name(f".hostd-{secrets.token_hex(6)}.tmp")


def _set_aside(path: Path, backup: Path, *, keep: bool) -> None:
    """With `keep`, readers never find the path missing, if the file system has hard links."""
    if keep:
        with suppress(OSError, NotImplementedError):
            return os.link(path, backup, follow_symlinks=False)
    path.rename(backup)
    return None


def _restore(backup: Path, path: Path) -> None:
    backup.replace(path)
    backup.unlink(missing_ok=True)  # a rename does nothing if both names are links to one file

"""Writes several files as one transaction.

All new content first goes to temporary files, so a full disk changes nothing. Then they are renamed
into place, and each old file is kept as a backup until the last rename succeeds.
"""

import os
import secrets
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runtime_bridge import HostError

from ..files import FILE_FLAGS, FOLDER_FLAGS


@dataclass(slots=True)
class Change:
    """The planned new state of one path."""

    path: Path
    found: os.stat_result | None
    """The status of the existing file when the patch was drafted, if there was one."""
    exists: bool
    attributes_from: Path | None
    """The file whose mode, owner and attributes the new one takes."""
    content: bytes | None = None


def commit(changes: Sequence[Change]) -> None:
    """Apply all changes, or roll back and raise `HostError`."""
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
    else:
        transaction.finish()
    finally:
        transaction.close()


@dataclass(frozen=True, slots=True)
class _Entry:
    """A name in an open folder. Replacing a part of the path later cannot redirect it."""

    folder: int
    name: str

    def temp_sibling(self) -> "_Entry":
        return _Entry(self.folder, f".hostd-{secrets.token_hex(6)}.tmp")

    def create(self, mode: int) -> int:
        return os.open(self.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=self.folder)

    def move_to(self, other: "_Entry") -> None:
        os.replace(self.name, other.name, src_dir_fd=self.folder, dst_dir_fd=other.folder)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.name, dir_fd=self.folder)


class _Transaction:
    def __init__(self) -> None:
        self._folders = {Path("/"): os.open("/", FOLDER_FLAGS)}
        self._staged: dict[Path, _Entry] = {}
        self._backups: list[_Entry] = []
        self._undo: list[Callable[[], object]] = []

    def stage(self, change: Change) -> None:
        if change.content is None:
            return
        staged = self._staged[change.path] = self._verified_entry(change).temp_sibling()
        # A private file's content is never open to others, even for a moment.
        with os.fdopen(staged.create(0o600 if change.attributes_from else 0o666), "wb") as file:
            self._undo.append(staged.remove)
            file.write(change.content)
            file.flush()
            if change.attributes_from:
                _copy_attributes(self._entry(change.attributes_from), file.fileno())

    def swap(self, change: Change) -> None:
        staged = self._staged.get(change.path)
        if not (change.found or staged):  # added and deleted again
            return
        entry = self._verified_entry(change)
        if change.found:
            backup = entry.temp_sibling()
            _back_up(entry, backup, keep=staged is not None)
            self._backups.append(backup)
            self._undo.append(partial(_restore, backup, entry))
        else:
            os.close(entry.create(0o600))
            self._undo.append(entry.remove)
        if staged:
            staged.move_to(entry)

    def finish(self) -> None:
        for backup in self._backups:
            with suppress(OSError):
                backup.remove()

    def roll_back(self) -> str:
        """Undo every step, and say which could not be undone."""
        problems = []
        for undo in reversed(self._undo):
            try:
                undo()
            except OSError as error:
                problems.append(str(error))
        return "; ".join(problems)

    def close(self) -> None:
        while self._folders:
            os.close(self._folders.popitem()[1])

    def _entry(self, path: Path) -> _Entry:
        """Return the entry for a path, creating any missing folders."""
        for folder in reversed(path.parents):
            if folder not in self._folders:
                self._folders[folder] = self._open_folder(self._folders[folder.parent], folder.name)
        return _Entry(self._folders[path.parent], path.name)

    def _open_folder(self, parent: int, name: str) -> int:
        with suppress(FileNotFoundError):
            return os.open(name, FOLDER_FLAGS, dir_fd=parent)
        os.mkdir(name, dir_fd=parent)
        self._undo.append(partial(os.rmdir, name, dir_fd=parent))
        return os.open(name, FOLDER_FLAGS, dir_fd=parent)

    def _verified_entry(self, change: Change) -> _Entry:
        entry = self._entry(change.path)
        if change.found:
            status = os.lstat(entry.name, dir_fd=entry.folder)
            if _version(status) != _version(change.found):
                raise OSError("it changed while the patch was being applied")
        return entry


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _copy_attributes(original: _Entry, target: int) -> None:
    source = os.open(original.name, FILE_FLAGS, dir_fd=original.folder)
    try:
        status = os.fstat(source)
        with suppress(PermissionError):
            os.fchown(target, status.st_uid, status.st_gid)
        with suppress(OSError, AttributeError):  # not every system has extended attributes
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
        os.fchmod(target, stat.S_IMODE(status.st_mode))
    finally:
        os.close(source)


def _back_up(entry: _Entry, backup: _Entry, *, keep: bool) -> None:
    """Back up a file. With `keep`, try a hard link, so that its path is never missing."""
    if keep:
        with suppress(OSError, NotImplementedError):
            folders = {"src_dir_fd": entry.folder, "dst_dir_fd": backup.folder}
            return os.link(entry.name, backup.name, follow_symlinks=False, **folders)
    return entry.move_to(backup)


def _restore(backup: _Entry, entry: _Entry) -> None:
    backup.move_to(entry)
    backup.remove()  # a rename does nothing if both names are links to one file

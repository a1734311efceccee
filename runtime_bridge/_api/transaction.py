"""Changes several files as one transaction, which a full disk or a crash cannot leave half done.

New content first goes to temporary files. Then these are renamed into place, and each old file is
kept as a backup until the end. A journal names all of them beforehand, so that the next process can
roll back what a killed one began. Each stage is on the disk before the next one starts, so the same
holds after a power cut.

Another process can replace a folder with a link at any moment, so every path is opened one folder
at a time, without following links.
"""

import errno
import fcntl
import json
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import BinaryIO, Literal, Self

from ..protocol.errors import Conflict, HostError
from .files import sync_folder

LOCK_TIMEOUT = 30.0
MAX_LOCKED_FOLDERS = 200

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FOLDER_ON_THE_WAY = _FOLDER | getattr(os, "O_PATH", 0)
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

Kind = Literal["file", "link", "folder", "nothing"]


@contextmanager
def folder_of(path: Path) -> Iterator[int]:
    """Open the folder that contains a resolved path, following no link. Yields its descriptor."""
    folder = os.open("/", _FOLDER_ON_THE_WAY)
    try:
        for name in path.parts[1:-1]:
            outer, folder = folder, os.open(name, _FOLDER_ON_THE_WAY, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def status_of(path: Path) -> os.stat_result | None:
    """Return the status of a resolved path, or None if it is absent or lies behind a link."""
    with _unless(*_ABSENT), folder_of(path) as folder:
        return os.lstat(path.name or ".", dir_fd=folder)
    return None


@dataclass(frozen=True, slots=True)
class FileWrite:
    """The new state of one resolved path. Missing folders above it are created."""

    path: Path
    found: os.stat_result | None
    """The status of what is there now. If that changes, the transaction fails."""
    kind: Kind
    content: bytes | Callable[[BinaryIO], object] = b""
    """A link's target, a file's bytes, or a function that writes them."""
    _: KW_ONLY
    mode: int | None = None
    attributes_from: Path | None = None
    """The file whose owner, attributes and, by default, mode the new one takes."""


@dataclass(slots=True)
class _Step:
    """What the journal says of one path."""

    path: str
    kind: Kind
    old_mode: int
    """0 if the path did not exist."""
    old: list[int] | None
    temp: str
    new: list[int] | None = None
    """Tells the staged file from one that somebody else has put there."""

    @property
    def staged(self) -> Path:
        return Path(f"{self.temp}-new.tmp")

    @property
    def backup(self) -> Path:
        return Path(f"{self.temp}-old.tmp")

    @property
    def was_folder(self) -> bool:
        return stat.S_ISDIR(self.old_mode)


class FileTransaction:
    """One all-or-nothing change of files: call `apply`, and then `finish` or `roll_back`.

    Its journal is a file in the folder `journals`. The methods block, so run them in a thread.
    """

    def __init__(self, journals: Path, name: str | None = None) -> None:
        self.name = name or secrets.token_hex(8)
        self._journal = journals / f"{self.name}.open"
        self._steps: list[_Step] = []
        self._swapping = False
        self._held = ExitStack()
        self._at = journals
        """The path that is being written, for an error message."""

    @classmethod
    def interrupted(cls, journals: Path) -> Iterator[Self]:
        """Yield the transactions of processes that died. Finish or roll back each of them."""
        for path in sorted(journals.glob("*.*")):
            transaction = cls(journals, path.stem)
            with transaction._held, suppress(BlockingIOError, FileNotFoundError):
                file = transaction._held.enter_context(path.open())
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(file.fileno()).st_nlink:  # it has just ended
                    continue
                if records := file.read().split("\n")[:-1]:
                    transaction._steps = [_Step(**step) for step in json.loads(records[-1])]
                    transaction._swapping = len(records) > 1
                if path.suffix == ".done":
                    transaction.finish()
                elif records:
                    yield transaction

    def apply(self, writes: Iterable[FileWrite], *, umask: int = 0) -> None:
        """Put the new files in place, or roll back and raise.

        The error is `Conflict` if somebody else changed one of them, and otherwise `write_failed`.
        `umask` is added to the process's own, for what is created without a mode.
        """
        try:
            self._apply(_with_missing_folders(writes), umask)
        except BaseException as error:
            problems = self.roll_back()
            if not isinstance(error, OSError | HostError):
                raise
            outcome = f"Rolling back failed: {problems}." if problems else "No file was changed."
            cause = getattr(error, "strerror", None) or error
            message = f"{outcome} Cannot write {self._at}: {cause}."
            if isinstance(error, Conflict) and not problems:
                raise Conflict(message) from None
            raise HostError(message, kind="write_failed") from None

    def finish(self) -> None:
        """Make the change final, and delete the backups."""
        with self._held:
            done = self._journal.with_suffix(".done")
            with suppress(OSError):
                self._journal.rename(done)
                sync_folder(done.parent)
            for step in self._steps:
                with suppress(OSError):
                    _remove(step.backup)
            for path in (self._journal, done):
                path.unlink(missing_ok=True)

    def roll_back(self) -> str:
        """Put every old file back. Returns a description of those that could not be."""
        problems = []
        with self._held:
            removals = [(_remove_new, step) for step in reversed(self._steps)]
            for undo, step in [*removals, *((_restore_old, step) for step in self._steps)]:
                try:
                    undo(step, self._swapping)
                except OSError as error:
                    problems.append(f"{step.path}: {error.strerror or error}")
            with suppress(OSError):
                self._sync_folders()
                self._journal.unlink()
        return "; ".join(problems)

    def _apply(self, writes: list[FileWrite], umask: int) -> None:
        self._steps = _steps_for(writes)
        pairs = list(zip(writes, self._steps, strict=True))
        self._lock_folders()
        self._at = self._journal
        self._journal.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        journal = os.open(self._journal, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._held.callback(os.close, journal)
        fcntl.flock(journal, fcntl.LOCK_EX)
        self._write_journal(journal)
        sync_folder(self._journal.parent)
        for write, step in pairs:
            self._at = write.path
            _stage(write, step, umask)
        self._write_journal(journal)
        self._swapping = True
        for write, step in reversed(pairs):
            self._at = write.path
            _clear(step)
        for write, step in pairs:
            self._at = write.path
            _put(write, step, umask)
        for write in reversed(writes):  # last, since a folder's mode may forbid writing in it
            if write.kind == "folder" and write.mode is not None:
                _set_folder_mode(write.path, write.mode)
        self._sync_folders()

    def _write_journal(self, journal: int) -> None:
        self._at = self._journal
        with open(journal, "w", closefd=False) as file:
            file.write(json.dumps([asdict(step) for step in self._steps]) + "\n")
        os.fsync(journal)

    def _sync_folders(self) -> None:
        """Write the names in each changed folder to disk, unless it is gone or cannot be read."""
        paths = (path for step in self._steps for path in (Path(step.path), step.staged))
        for path in {path.parent for path in paths}:
            with _unless(errno.EACCES, errno.EINVAL, *_ABSENT), _opened(path, _FOLDER) as folder:
                os.fsync(folder)

    def _lock_folders(self) -> None:
        """Keep out other transactions, also those of a Host with another home."""
        deadline = time.monotonic() + LOCK_TIMEOUT
        for path in sorted({step.staged.parent for step in self._steps})[:MAX_LOCKED_FOLDERS]:
            self._at = path
            with suppress(OSError), folder_of(path) as parent:  # not every folder can be locked
                folder = os.open(path.name or ".", _FOLDER, dir_fd=parent)
                self._held.callback(os.close, folder)
                while not _try_lock(folder):
                    if time.monotonic() > deadline:
                        raise HostError("another program keeps it locked")
                    time.sleep(0.002)


def _with_missing_folders(writes: Iterable[FileWrite]) -> list[FileWrite]:
    """Add the folders that must be created, and sort so that a folder precedes its content."""
    by_path = {write.path: write for write in writes}
    needed = {up for w in by_path.values() if w.kind != "nothing" for up in w.path.parents}
    for folder in needed - by_path.keys():
        if status_of(folder) is None:
            by_path[folder] = FileWrite(folder, None, "folder")
    return [by_path[path] for path in sorted(by_path)]


def _steps_for(writes: list[FileWrite]) -> list[_Step]:
    """Each step keeps its temporary files in the nearest folder that is there from start to end."""
    steps, passing = [], set()
    for write in writes:
        folder = next(up for up in write.path.parents if up not in passing)
        temp = str(folder / f".hostd-{secrets.token_hex(6)}")
        mode = write.found.st_mode if write.found else 0
        steps.append(_Step(str(write.path), write.kind, mode, _identity(write.found), temp))
        if not (stat.S_ISDIR(mode) and write.kind == "folder"):
            passing.add(write.path)
    return steps


def _stage(write: FileWrite, step: _Step, umask: int) -> None:
    if step.was_folder and ~step.old_mode & stat.S_IRWXU:
        _set_folder_mode(write.path, step.old_mode | stat.S_IRWXU)
    if write.kind not in ("file", "link"):
        return
    with folder_of(step.staged) as folder:
        if write.kind == "link":
            assert isinstance(write.content, bytes)
            os.symlink(write.content, step.staged.name, dir_fd=folder)
        else:
            _create_file(write, step.staged.name, folder, umask)
        step.new = _identity(os.lstat(step.staged.name, dir_fd=folder))


def _create_file(write: FileWrite, name: str, folder: int, umask: int) -> None:
    # A private file's content is never open to others, even for a moment.
    mode = 0o666 & ~umask if write.mode is None and not write.attributes_from else 0o600
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        if callable(write.content):
            write.content(file)
        else:
            file.write(write.content)
        file.flush()
        if write.attributes_from:
            _copy_attributes(write.attributes_from, descriptor)
        if write.mode is not None:
            os.fchmod(descriptor, stat.S_IMODE(write.mode))
        os.fsync(descriptor)


def _clear(step: _Step) -> None:
    """Take away what is deleted, or what changes between a folder and a file."""
    path = Path(step.path)
    if step.was_folder and step.kind != "folder":
        with folder_of(path) as folder:
            os.rmdir(path.name, dir_fd=folder)
    elif step.old and not step.was_folder and not step.new:
        _ensure_unchanged(path, step.old)
        _move(path, step.backup)


def _put(write: FileWrite, step: _Step, umask: int) -> None:
    path = write.path
    if step.kind == "folder" and not step.was_folder:
        with folder_of(path) as folder, suppress(FileExistsError):
            os.mkdir(path.name, 0o777 & ~umask if write.mode is None else 0o700, dir_fd=folder)
    elif step.new:
        replaced = None if step.was_folder else step.old
        _ensure_unchanged(path, replaced)
        if replaced:
            try:  # a hard link, so that the path is never missing
                _move(path, step.backup, keep=True)
            except (OSError, NotImplementedError):
                _move(path, step.backup)
        _move(step.staged, path)


def _remove_new(step: _Step, swapping: bool) -> None:
    path = Path(step.path)
    _remove(step.staged)
    if swapping and step.kind == "folder" and not step.was_folder:
        with _unless(errno.ENOTEMPTY, *_ABSENT), folder_of(path) as folder:
            os.rmdir(path.name, dir_fd=folder)
    elif step.new and _identity(status_of(path)) == step.new and not status_of(step.backup):
        _remove(path)


def _restore_old(step: _Step, swapping: bool) -> None:
    path, now = Path(step.path), status_of(Path(step.path))
    if step.was_folder:
        if swapping and not now:
            with folder_of(path) as folder:
                os.mkdir(path.name, 0o700, dir_fd=folder)
        if (now or swapping) and (not now or now.st_mode != step.old_mode):
            _set_folder_mode(path, step.old_mode)
    elif status_of(step.backup):
        if _identity(now) not in (None, step.old, step.new):
            raise OSError(f"it was saved again, so its earlier content is left in {step.backup}")
        _move(step.backup, path)
        _remove(step.backup)  # a rename does nothing if both names are links to one file


def _ensure_unchanged(path: Path, expected: list[int] | None) -> None:
    if _identity(status_of(path)) != expected:
        raise Conflict("it was changed by somebody else meanwhile")


def _identity(status: os.stat_result | None) -> list[int] | None:
    return [status.st_ino, status.st_size, status.st_mtime_ns] if status else None


def _move(source: Path, target: Path, *, keep: bool = False) -> None:
    with folder_of(source) as src, folder_of(target) as dst:
        if keep:
            os.link(source.name, target.name, src_dir_fd=src, dst_dir_fd=dst, follow_symlinks=False)
        else:
            os.replace(source.name, target.name, src_dir_fd=src, dst_dir_fd=dst)


def _remove(path: Path) -> None:
    if status_of(path):
        with folder_of(path) as folder:
            os.unlink(path.name, dir_fd=folder)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    with folder_of(path) as folder:
        descriptor = os.open(path.name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _set_folder_mode(path: Path, mode: int) -> None:
    with _opened(path, _FOLDER) as folder:
        os.fchmod(folder, stat.S_IMODE(mode))


def _copy_attributes(original: Path, target: int) -> None:
    with _opened(original, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY) as source:
        status = os.fstat(source)
        with suppress(PermissionError):
            os.fchown(target, status.st_uid, status.st_gid)
        with suppress(OSError, AttributeError):  # not every system has extended attributes
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
        os.fchmod(target, stat.S_IMODE(status.st_mode))


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _unless(*numbers: int) -> Iterator[None]:
    """Suppress the `OSError`s with these numbers."""
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise

"""Reads the files that make git or a login run programs, and sets a change to one of them aside.

The agent can write these folders at any moment, so no link is followed when one is changed.
"""

import difflib
import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from runtime_bridge import Limits, is_within
from runtime_bridge.kernel import git_config

from ..paths import resolved
from .git_folders import (
    INACTIVE,
    MAX_CONTROL_FILE,
    controls_of,
    git_folders_of,
    local_remotes,
    nested_controls,
    read_bytes,
)
from .project_scan import Findings

_MAX_SHOWN = 20_000
# git-lfs installs these whenever it is used.
_LFS_HOOK = re.compile(
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2"
    rb'( "[^"$`\n]*(?<!\\)")+; exit 2; \}\ngit lfs [a-z-]+ "\$@"\n'
)


@dataclass(frozen=True, slots=True)
class Content:
    """The state of one control file."""

    data: bytes
    """For a link, its target. Of a very large file only the start."""
    mode: int
    is_config: bool = False
    version: int = 0
    """When a very large file last changed."""
    changed: int = field(default=0, compare=False)


Snapshot = dict[Path, Content]


@dataclass(frozen=True, slots=True)
class SetAside:
    """A change that was undone. The changed file lies beside the real one, under another name."""

    path: Path
    kept_at: Path
    wanted: Content
    left: Content | None

    @property
    def diff(self) -> str:
        sides = (each.data if each else b"" for each in (self.left, self.wanted))
        before, after = (data[:_MAX_SHOWN].decode(errors="replace").split("\n") for data in sides)
        lines = difflib.unified_diff(before, after, str(self.path), str(self.path), lineterm="")
        notes = [f"mode {stat.filemode(self.wanted.mode)}"]
        notes += ["only the start is shown"] if len(self.wanted.data) > _MAX_SHOWN else []
        return "\n".join([*lines, f"\\ {self.path.name}: {', '.join(notes)}\n"])


def snapshot(root: Path, found: Findings, writable: Sequence[Path]) -> Snapshot:
    """The controls of the repositories below `root`, as far as they lie in `writable`."""
    trees = {root, *found.work_trees}
    folders = {*found.git_folders, *(each for tree in trees for each in git_folders_of(tree))}
    folders.update(path.parent for path in nested_controls(root))
    folders.update([remote for folder in folders for remote in local_remotes(folder)])
    files: Snapshot = {}
    real_folder = cache(resolved)  # most controls are in the same one
    for control, is_config in (each for folder in folders for each in controls_of(folder)):
        link, real = real_folder(control.parent) / control.name, resolved(control)
        for path in {link, real, *_files_in(real, writable)}:
            if is_within(path, writable) and (content := _read(path, is_config)):
                files[path] = content
    return files


def dotfiles(home: Path, limits: Limits, accepted: Snapshot) -> Snapshot:
    """The dotfiles and `bin` directly in a home, without those that the sandbox itself creates.

    The kernel protects one that exists, unless it is a link. So only a new one is read.
    """
    own = (*limits.writable, *filter(None, [limits.home_view]), home / ".ssh")
    files: Snapshot = {}
    with suppress(OSError):
        for path in (p for p in home.iterdir() if limits.is_private(p) or p in limits.read_only):
            if path.name.endswith(".set-aside") or any(each.is_relative_to(path) for each in own):
                continue
            old = accepted.get(path)
            if old and not stat.S_ISLNK(old.mode):
                files[path] = old
            elif content := _read_entry(path, False):
                files[path] = content
    return files


def is_harmless(path: Path, old: Content | None, new: Content, writable: Sequence[Path]) -> bool:
    """Whether a change makes git run nothing that it did not run before."""
    if not stat.S_ISREG(new.mode) or (old and not stat.S_ISREG(old.mode)):
        return False
    if new.is_config:
        return git_config.is_harmless(old.data if old else b"", new.data, *_place(path, writable))
    if path.name == "commondir":
        return path.parent.parent.name == "worktrees" and new.data.strip() == b"../.."
    return bool(_LFS_HOOK.fullmatch(new.data)) and not (old and not _LFS_HOOK.fullmatch(old.data))


def set_aside(path: Path, old: Content | None, new: Content, writable: Sequence[Path]) -> SetAside:
    """Rename a changed file, and put back the old one with any harmless part of the change."""
    left = None if old and old.version else old
    if new.is_config and stat.S_ISREG(new.mode) and not (old and not stat.S_ISREG(old.mode)):
        data = git_config.harmless_part(old.data if old else b"", new.data, *_place(path, writable))
        left = replace(old or new, data=data, version=0)
    names = (path.with_name(f"{path.name}.{number}.set-aside") for number in itertools.count(1))
    kept_at = next(name for name in names if not os.path.lexists(name))
    with _folder_of(path) as folder:
        os.rename(path.name, kept_at.name, src_dir_fd=folder, dst_dir_fd=folder)
        if left and stat.S_ISLNK(left.mode):
            os.symlink(left.data, os.fsencode(path.name), dir_fd=folder)
        elif left:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(path.name, flags, 0o600, dir_fd=folder), "wb") as file:
                file.write(left.data)
                os.fchmod(file.fileno(), stat.S_IMODE(left.mode))
    return SetAside(path, kept_at, new, left)


def apply(change: SetAside) -> bool:
    """Put an approved change in place, unless either file has changed since it was shown."""
    path, is_config = change.path, change.wanted.is_config
    kept = _read_entry(change.kept_at, is_config)
    if kept != change.wanted or _read(path, is_config) != change.left:
        return False
    with _folder_of(path) as folder:
        os.rename(change.kept_at.name, path.name, src_dir_fd=folder, dst_dir_fd=folder)
    return True


def _place(path: Path, writable: Sequence[Path]) -> tuple[bytes, list[bytes]]:
    return os.fsencode(path), list(map(os.fsencode, writable))


def _files_in(folder: Path, writable: Sequence[Path]) -> list[Path]:
    with suppress(OSError):
        if folder.is_dir() and is_within(folder, writable):
            with _folder_of(folder / "hook"):  # git can run what nobody may list
                return [folder / name for name in os.listdir(folder) if not name.endswith(INACTIVE)]  # noqa: PTH208
    return []


def _read(path: Path, is_config: bool) -> Content | None:
    with suppress(OSError):
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            link = stat.S_ISLNK(status.st_mode)
            data = os.fsencode(path.readlink()) if link else read_bytes(path)
            whole = link or len(data) == status.st_size < MAX_CONTROL_FILE
            version = 0 if whole else status.st_mtime_ns
            return Content(data, status.st_mode, is_config, version, status.st_ctime_ns)
    return None


def _read_entry(path: Path, is_config: bool) -> Content | None:
    """As `_read`, but a folder counts too, with the names in it as its data."""
    with suppress(OSError):
        if stat.S_ISDIR((status := path.lstat()).st_mode):
            names = b""
            with suppress(OSError):
                names = b"\n".join(sorted(os.listdir(os.fsencode(path))))  # noqa: PTH208
            return Content(names, status.st_mode, changed=status.st_ctime_ns)
    return _read(path, is_config)


@contextmanager
def _folder_of(path: Path) -> Iterator[int]:
    """Open a file's folder without following links, and give its owner back any lost rights."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for name in path.parts[1:-1]:
            outer, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(outer)
        if (mode := os.fstat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(".", stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=folder)
        yield folder
    finally:
        os.close(folder)

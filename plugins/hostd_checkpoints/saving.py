"""Saves copies of files, within limits, and tells which version each file is."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio.from_thread
import anyio.to_thread

from runtime_bridge import HostError, repository_root, status_of

from .git import ignored_in
from .objects import MAX_FILE, Objects, blob_id, content_of
from .versions import ABSENT, Version, is_within, parent_of

MAX_ORDINARY_FILE = 20 << 20
MAX_IGNORED_FILE = 1 << 20
MAX_COPIED_FILES = 20_000
MAX_COPIED_BYTES = 512 << 20
SPARE_DISK_SPACE = 1 << 30
MAX_PATHS_IN_ARGV = 100

GIT_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.(?:pack|idx))\Z")

_WORTH_A_LOOKUP = 64 << 10
"""Below this many bytes, copying is quicker than asking git whether it has them."""


class TooLarge(HostError):
    """A folder has more content than a checkpoint can copy."""

    kind = "too_large"


@dataclass(slots=True)
class File:
    """A path as it was found, and its version once it has been saved."""

    path: str
    status: os.stat_result | None
    ignored: bool = False
    in_git_dir: bool = False
    version: Version = ABSENT

    def __post_init__(self) -> None:
        if self.status:
            is_folder = stat.S_ISDIR(self.status.st_mode)
            self.version = (
                Version(self.status.st_mode) if is_folder else Version.unsaved(self.status)
            )

    @property
    def size(self) -> int:
        return self.status.st_size if self.status else 0

    @property
    def optional(self) -> bool:
        """Whether a checkpoint is still taken if there is no room for this file."""
        return self.ignored or self.in_git_dir or self.size > MAX_ORDINARY_FILE


def save(objects: Objects, files: Sequence[File], *, strict: bool) -> None:
    """Save what a scan found, the smallest files first. It blocks, so run it in a thread.

    Past the limits, files stay unsaved. With `strict`, an ordinary one raises `TooLarge` instead.
    """
    others = _borrow_git_objects(objects, files, strict=strict)
    others.sort(key=lambda file: file.size)
    ordinary = [file for file in others if not file.optional]
    if not _copy(objects, ordinary, partly=not strict):
        raise TooLarge(
            f"It has over {MAX_COPIED_FILES:,} files or {MAX_COPIED_BYTES >> 20} MiB that are not"
            " committed. Commit them, or add them to .gitignore."
        )
    optional, room = [], MAX_COPIED_BYTES
    for file in (file for file in others if file.optional):
        small = file.size <= (MAX_IGNORED_FILE if file.ignored else MAX_FILE)
        if small and (room := room - file.size) >= 0:
            optional.append(file)
    _copy(objects, optional, partly=True)


async def read_files(
    objects: Objects, root: Path, paths: Iterable[str], known: Collection[str] = ()
) -> dict[str, File]:
    """Save the named paths as they are now, wherever they are, and even if git ignores them.

    Git is not asked whether it ignores those in `known`.
    """

    def read() -> dict[str, File]:
        files = {path: File(path, status_of(Path(path))) for path in paths}
        _copy(objects, [file for file in files.values() if not file.version.saved], partly=True)
        by_work_tree = defaultdict(list)
        for file in files.values():
            if file.version.is_file and file.path not in known:
                by_work_tree[_work_tree_of(file.path, root)].append(file)
        for work_tree, found in by_work_tree.items():
            only = [file.path for file in found] if len(found) <= MAX_PATHS_IN_ARGV else []
            ignored = set(anyio.from_thread.run(ignored_in, objects.git, work_tree, only))
            for file in found:
                file.ignored = is_within(file.path, ignored)
        return files

    return await anyio.to_thread.run_sync(read)


def _work_tree_of(path: str, root: Path) -> Path:
    found = repository_root(Path(parent_of(path) or "/"))
    return root if found.is_relative_to(root) and not (found / ".git").exists() else found


def _borrow_git_objects(objects: Objects, files: Sequence[File], *, strict: bool) -> list[File]:
    """Borrow the object files among these, and return the other files.

    They are copied, since a command that overwrites a file would destroy a hard link to it too.
    """
    candidates = (file for file in files if file.in_git_dir and file.version.is_file)
    named = [(file, found[1]) for file in candidates if (found := GIT_OBJECT.search(file.path))]
    size = sum(file.size for file, name in named if not objects.has_borrowed(name))
    fits = not size or size + min(size, SPARE_DISK_SPACE) <= objects.free_bytes()
    if strict and not fits:
        raise TooLarge(
            f"A copy of its git history needs {size / (1 << 20):,.0f} MiB. Free some space on the"
            " disk that has hostd's home."
        )
    for file, name in named:
        assert file.status
        if objects.has_borrowed(name):
            saved = objects.matches_borrowed(file.path, file.status, name)
        else:
            saved = fits and objects.borrow(file.path, file.status, name)
        if saved:
            file.version = Version(file.version.mode, name)
    return [file for file in files if not file.version.is_borrowed]


def _copy(objects: Objects, files: Sequence[File], *, partly: bool) -> bool:
    """Copy the files whose content git does not have. Returns whether that was done."""
    if len(files) > MAX_PATHS_IN_ARGV or sum(file.size for file in files) > _WORTH_A_LOOKUP:
        files = _unknown_to_git(objects, files)
    room = MAX_COPIED_BYTES
    fitting = [file for file in files[:MAX_COPIED_FILES] if (room := room - file.size) >= 0]
    if len(fitting) < len(files) and not partly:
        return False
    for file in fitting:
        if (content := _content(file)) is not None:
            file.version = Version(file.version.mode, objects.add(content))
    return True


def _unknown_to_git(objects: Objects, files: Sequence[File]) -> list[File]:
    # By the bytes, not by the user's index: filters and line endings can make the two differ.
    hashed = [(file, blob_id(data)) for file in files if (data := _content(file)) is not None]
    known = anyio.from_thread.run(objects.sizes, {blob for _, blob in hashed})
    for file, blob in hashed:
        if blob in known:
            file.version = Version(file.version.mode, blob)
    return [file for file, blob in hashed if blob not in known]


def _content(file: File) -> bytes | None:
    return content_of(file.path, file.status) if file.status else None

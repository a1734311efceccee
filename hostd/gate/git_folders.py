"""Where a repository keeps the files that can make git run a program.

Running git would run those programs, so this reads git's files itself. The agent may have written
any of them.
"""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runtime_bridge import is_within

from ..paths import exists, joined, resolved

CONTROLS = ("hooks", "config", "config.worktree", "commondir")
MAX_CONTROL_FILE = 1 << 20
INACTIVE = (".sample", ".set-aside")
"""Git runs no hook with such a name."""

_MAX_INDEX = 1 << 30
# An index entry with a submodule's mode: then its owner, size, SHA-1 or SHA-256, flags and name.
_SUBMODULE_MODE = re.compile(rb"\0\0\xe0\0")
_NAME_OFFSETS = (38, 40, 50, 52)
_MAX_NAME = 4096


def own_folders(root: Path) -> list[Path]:
    """The repository's own git folder, then the one that it shares with other worktrees."""
    marker = joined(root, ".git")
    if marker.is_symlink() or not (folder := _named_by(marker)):
        return []
    if is_within(folder, [root]):
        return [folder]
    # Only a folder that points back belongs to this repository.
    if folder.parent.name == "worktrees":
        back = resolved(folder / _text(folder / "gitdir").strip())
        return [folder, folder.parent.parent] if back == marker else []
    worktree = _setting(joined(folder, "config"), "worktree")  # a submodule
    return [folder] if worktree and resolved(folder / worktree) == root else []


def other_controls(root: Path, folders: list[Path]) -> Iterator[Path]:
    """What ordinary git commands must be able to change, so that it can only be watched."""
    for folder in folders:
        if hooks := _setting(joined(folder, "config"), "hooksPath"):
            yield root / hooks
        for module, subfolders, files in os.walk(folder / "modules"):
            if "HEAD" in files:
                subfolders[:] = [name for name in subfolders if name == "modules"]
                yield from (Path(module, name) for name in CONTROLS)


def git_folders_of(tree: Path) -> list[Path]:
    """The folders that git would use in a work tree, whoever named them."""
    if not (folder := _named_by(joined(tree, ".git"))):
        return []
    common = _text(folder / "commondir").strip()
    return [resolved(folder), *([resolved(folder / common)] if common else [])]


def local_remotes(folder: Path) -> Iterator[Path]:
    """The git folders that a push from this repository may lead to, and run the hooks of."""
    config = joined(folder, "config")
    tree = resolved(folder / (_setting(config, "worktree") or ".."))
    for remote in _settings(config, "(?:(?:push)?(?:url|remote)|pushDefault)"):
        for base, suffix in itertools.product((tree, folder), ("", ".git")):
            if exists(path := base / f"{remote.removeprefix('file://')}{suffix}"):
                yield from git_folders_of(path)
                yield from [resolved(path)] if exists(path / "HEAD") else []


def controls_of(folder: Path) -> Iterator[tuple[Path, bool]]:
    """What can make git run a program in one git folder, and whether each is a config file."""
    yield from ((joined(folder, name), name.startswith("config")) for name in CONTROLS)
    config = joined(folder, "config")
    if hooks := _setting(config, "hooksPath"):
        yield resolved(folder / (_setting(config, "worktree") or "..")) / hooks, False
    yield from ((folder / included, True) for included in _settings(config, "path"))


def nested_controls(root: Path) -> Iterator[Path]:
    """Those of the repositories that were added to this one: `git status` runs git in each."""
    found = [root]
    for tree in found:
        if not (folder := _named_by(joined(tree, ".git"))):
            continue
        if tree != root:
            yield from (folder / name for name in CONTROLS)
        found += sorted(set(_added_repositories(tree, folder)) - set(found))


def read_bytes(path: Path, limit: int = MAX_CONTROL_FILE) -> bytes:
    with suppress(OSError, ValueError):
        if exists(path) and path.is_file():  # opening a named pipe would never return
            with path.open("rb") as file:
                return file.read(min(limit, os.fstat(file.fileno()).st_size))
    return b""


def _added_repositories(tree: Path, folder: Path) -> Iterator[Path]:
    files = [folder / "index", *folder.glob("sharedindex.*")]
    for index in (read_bytes(file, _MAX_INDEX) for file in files):
        starts = [entry.start() for entry in _SUBMODULE_MODE.finditer(index)]
        if starts and (index[7:8] == b"\4" or files[1:]):  # these formats shorten or omit names
            walk = os.walk(tree)
            yield from (Path(top) for top, folders, names in walk if ".git" in folders + names)
            return
        for at in (start + offset for start in starts for offset in _NAME_OFFSETS):
            name = os.fsdecode(index[at : at + _MAX_NAME].partition(b"\0")[0])
            if exists(tree / name / ".git"):
                yield resolved(tree / name)


def _named_by(marker: Path) -> Path | None:
    if os.path.isdir(marker):  # noqa: PTH112 (pathlib raises where it may not look)
        return marker
    pointer = re.match(r"gitdir: ([^\0\r\n]+)", _text(marker))
    return resolved(marker.parent / pointer[1]) if pointer else None


def _setting(config: Path, key: str) -> str | None:
    return next(reversed(_settings(config, key)), None)


def _settings(config: Path, key: str) -> list[str]:
    values = re.findall(rf'(?im)^[ \t]*{key}[ \t]*=[ \t]*"?([^"\0\r\n]+)', _text(config))
    return [value.strip() for value in values]


def _text(path: Path) -> str:
    return os.fsdecode(read_bytes(path))


def controls_in_root(folder: Path) -> list[Path]:
    """The hooks, config and policy of a writable folder besides the workspace."""
    controls = [git / name for git in own_folders(folder) for name in CONTROLS]
    return [*controls, folder / ".hostd"]

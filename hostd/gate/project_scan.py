"""Finds a project's repositories, .env files and key files, quickly enough for every call."""

import os
import re
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from runtime_bridge import Limits

MAX_FOLDERS = 50_000
"""The nearest are searched first."""

ENV_FILE = re.compile(
    r"(?i)(?!.*\.(example|sample|template|dist|defaults?)\b)"
    r"(\.env([._-].+)?|.+\.env|\.envrc|\.dev\.vars|\.npmrc|\.yarnrc\.yml|\.pypirc)"
)
"""The names of the files in which a project keeps secret settings."""

KEY_FILE = re.compile(
    r"(?i).*\.(pem|key|p8|pk8|priv|asc|ovpn)|id_\w+|[^.]*[_-](key|rsa|ed25519)"
    r"|(?>.*?(key|credential|secret|service.?account|adminsdk)).*\.(json|txt|ya?ml)"
)
_MAX_PROJECTS = 32
_SETTLED_NS = 1_000_000_000  # a folder's time does not show a second change in the same tick
_GENERATED = frozenset({"node_modules", "__pycache__", "site-packages"})
_MARKS_GENERATED = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})


@dataclass(slots=True)
class Findings:
    """What a search found below one folder."""

    git_folders: list[Path] = field(default_factory=list)
    work_trees: list[Path] = field(default_factory=list)
    env_files: list[Path] = field(default_factory=list)
    key_files: list[Path] = field(default_factory=list)
    """Files whose name suggests a private key."""
    complete: bool = True
    """False if there are more than `MAX_FOLDERS`."""


@dataclass(frozen=True, slots=True)
class _Listing:
    changed: int
    subfolders: tuple[str, ...]
    env_files: tuple[Path, ...]
    key_files: tuple[Path, ...]
    is_git_folder: bool
    is_work_tree: bool


class ProjectScanner:
    """Searches folders, and lists again only those that have changed since its last search."""

    def __init__(self) -> None:
        self._known: OrderedDict[Path, dict[str, _Listing]] = OrderedDict()

    def search(self, root: Path, limits: Limits) -> Findings:
        """It follows no link, and leaves out what is generated or hidden."""
        before, listings = self._known.pop(root, {}), {}
        found, folders, now = Findings(), [str(root)], time.time_ns()
        homes = set(map(str, limits.homes))
        for folder in islice(folders, MAX_FOLDERS):
            try:
                listing = before.get(folder)
                changed = os.lstat(folder).st_ctime_ns
                if not listing or listing.changed != changed:
                    listing = _list(folder, changed, top=folder == folders[0])
            except OSError:
                continue
            if now - changed > _SETTLED_NS:
                listings[folder] = listing
            if listing.is_git_folder:
                found.git_folders.append(Path(folder))
            if listing.is_work_tree:
                found.work_trees.append(Path(folder))
            found.env_files += listing.env_files
            found.key_files += listing.key_files
            if folder in homes:
                folders += (sub for sub in listing.subfolders if not limits.is_private(Path(sub)))
            else:
                folders += listing.subfolders
        found.complete = len(folders) <= MAX_FOLDERS
        self._known[root] = listings
        if len(self._known) > _MAX_PROJECTS:
            self._known.popitem(last=False)
        return found


def _list(folder: str, changed: int, *, top: bool) -> _Listing:
    with os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing}
    is_git_folder = "HEAD" in entries and ("refs" in entries or "commondir" in entries)
    if is_git_folder and not top:
        wanted = entries.keys() - {"objects", "refs", "logs", "lfs", "hooks"}
    elif top or _MARKS_GENERATED.isdisjoint(entries):
        wanted = entries.keys() - _GENERATED
    else:
        wanted = set()
    subfolders = sorted(entries[n].path for n in wanted if entries[n].is_dir(follow_symlinks=False))
    return _Listing(
        changed,
        tuple(subfolders),
        tuple(Path(entry) for name, entry in entries.items() if ENV_FILE.fullmatch(name)),
        tuple(Path(entry) for name, entry in entries.items() if KEY_FILE.fullmatch(name)),
        is_git_folder,
        ".git" in entries,
    )

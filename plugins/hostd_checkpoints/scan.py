"""Finds what has changed in a folder since its last scan.

The last scan is stored as one listing for each subfolder. A first pass compares only the times of
each subfolder's entries, so an unchanged file costs one `lstat`. The walk that follows goes only
where they differ.
"""

import json
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import anyio.from_thread

from runtime_bridge import folder_of

from .damage import GIT_CACHE
from .git import common_dir_of, git_dir_of, ignored_in, refs_of
from .objects import Objects
from .saving import GIT_OBJECT, File, save
from .versions import ABSENT, REF, UNSAVED_FOLDER, Change, Version, is_within, parent_of

MAX_IN_IGNORED_FOLDER = 500
MAX_DEPTH = 100
CLOCK_TICK = 0.02
"""By how many seconds a file's time may lag, on a file system that has precise times."""

MOVED_IN = "It is older than the command, so it may be the only copy of a file from elsewhere."

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_TRANSACTION_FILE = re.compile(r"\.hostd-[0-9a-f]{12}-(new|old)\.tmp")


class Summary(NamedTuple):
    """What tells whether a folder's listing still holds. A digest of 0 matches nothing."""

    own_digest: int
    entries_digest: int
    names: bytes
    subfolders: bytes
    skipped: bool = False
    """Whether its content is left out: it is ignored and large, unreadable, or too deep."""


class FolderEntry(NamedTuple):
    """One name in a folder's listing."""

    version: Version
    digest: int


@dataclass(slots=True)
class Baseline:
    """What the last scan of a folder found."""

    time: float = 0.0
    ignored: dict[str, list[str]] = field(default_factory=dict)
    """For each work tree, the paths that git ignores."""
    rules: dict[str, int] = field(default_factory=dict)
    """For each work tree, a digest of its index and its `info/exclude`."""
    refs: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each git folder, its refs."""


class _Place(NamedTuple):
    work_tree: str
    git_dir: str = ""
    depth: int = 0


@dataclass(slots=True)
class _Folder:
    """A folder whose listing is out of date."""

    path: str
    place: _Place
    summary: Summary | None
    time: float
    old: dict[str, FolderEntry]
    kept: dict[str, FolderEntry] = field(default_factory=dict)
    fresh: dict[str, File] = field(default_factory=dict)


def parse_listing(text: str) -> dict[str, FolderEntry]:
    """Parse the stored listing of one folder."""
    return {
        name: FolderEntry(Version(*v), digest) for name, (v, digest) in json.loads(text).items()
    }


class Scan:
    """One scan of one folder. `run` blocks, so call it in a thread."""

    def __init__(
        self,
        objects: Objects,
        root: Path,
        hidden: Collection[str],
        previous: Baseline | None = None,
        summaries: Mapping[str, Summary] | None = None,
        load_listing: Callable[[str], str] = lambda _: "{}",
    ) -> None:
        self.previous = previous = previous or Baseline()
        self.baseline = Baseline(
            time.time(), dict(previous.ignored), dict(previous.rules), dict(previous.refs)
        )
        self.changes: list[Change] = []
        self.listings: dict[str, tuple[Summary, str] | None] = {}
        """The listings to store. None deletes one."""
        self.unscanned: set[str] = set()
        """The folders whose content this scan or the previous one left out."""
        self._objects = objects
        self._root = root
        self._hidden = hidden
        self._summaries = summaries or {}
        self._load_listing = load_listing
        self._differing: set[str] = set()
        self._to_visit: set[str] = set()
        self._outdated: list[_Folder] = []
        self._ignored_before = {tree: set(paths) for tree, paths in previous.ignored.items()}
        self._ignored_now: dict[str, set[str]] = {}

    def run(self, *, strict: bool) -> None:
        """Fill `changes`, `listings` and `baseline`. With `strict`, it may raise `TooLarge`."""
        self._find_differing()
        path, place = str(self._root), _Place(str(self._root))
        try:
            with folder_of(self._root) as parent:
                descriptor = os.open(self._root.name, _FOLDER_FLAGS, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            self._forget(path, place, self.previous.time)
        else:
            try:
                self._walk(path, descriptor, os.fstat(descriptor), place)
            finally:
                os.close(descriptor)
        for folder in self._outdated:
            ignored = () if folder.place.git_dir else self._ignored(folder.place)
            whole = is_within(folder.path, ignored)
            for file in folder.fresh.values():
                file.ignored = whole or file.path in ignored
        files = (file for folder in self._outdated for file in folder.fresh.values())
        save(self._objects, [file for file in files if not file.version.saved], strict=strict)
        for folder in self._outdated:
            self._compare(folder)
        self._resolve_refs()
        if self.unscanned:  # what comes into view there is not new
            self.changes = [
                each for each in self.changes if not is_within(parent_of(each.path), self.unscanned)
            ]
        self._doubt_old_files()

    def summaries(self) -> dict[str, Summary]:
        """Return the summary of every folder, after `run`."""
        summaries = dict(self._summaries)
        for path, listing in self.listings.items():
            if listing:
                summaries[path] = listing[0]
            else:
                summaries.pop(path, None)
        return summaries

    def _find_differing(self) -> None:
        """Find the folders that the walk must reach. This is most of the time that a scan takes."""
        for path, summary in self._summaries.items():
            anyio.from_thread.check_cancelled()
            if summary.skipped or not _still_holds(path, summary):
                self._differing.add(path)
        # A work tree's rules for ignoring can change in a git folder that is elsewhere.
        for path in (*self._differing, *self.previous.rules):
            while path and path not in self._to_visit:
                self._to_visit.add(path)
                path = parent_of(path)

    def _walk(self, path: str, descriptor: int, own: os.stat_result, outer: _Place) -> None:
        anyio.from_thread.check_cancelled()
        known = self._summaries.get(path)
        if known and known.skipped:
            self.unscanned.add(path)
            known = None
        known_names = _split(known.names) if known else []
        unchanged = known and path not in self._differing and known.own_digest == _digest(own)
        if known and unchanged:
            place, subfolders = self._enter(path, known_names, outer), _split(known.subfolders)
        else:
            found = _statuses(descriptor)
            place = self._enter(path, {*found, *known_names}, outer)
            if (".git" in found) != (".git" in known_names) and known:
                self._list_ignored(outer)
            subfolders = self._list(path, own, found, place)
        # With other rules, a folder that has not changed may now be a large ignored one.
        new_rules = not place.git_dir and self._rules_differ(place.work_tree)
        for name in subfolders:
            if new_rules or not unchanged or f"{path}/{name}" in self._to_visit:
                self._descend(path, name, descriptor, place)

    def _enter(self, path: str, names: Collection[str], outer: _Place) -> _Place:
        """Return what a folder with these names, now or in the last scan, is part of."""
        place = _Place(outer.work_tree, outer.git_dir, outer.depth + 1)
        like_git_dir = "HEAD" in names and ("objects" in names or "commondir" in names)
        if path.endswith("/.git") or (like_git_dir and (outer.git_dir or not outer.depth)):
            return place._replace(git_dir=path)
        if ".git" in names and not place.git_dir:
            place = place._replace(work_tree=path)
            rules = _digest_of_rules(Path(path))
            if rules != self.baseline.rules.get(path):
                self.baseline.rules[path] = rules
                self._list_ignored(place)
        return place

    def _list(
        self, path: str, own: os.stat_result, found: Mapping[str, os.stat_result], place: _Place
    ) -> list[str]:
        """Note which of a folder's entries must be read, and return its subfolders."""
        folder = _Folder(path, place, None, own.st_ctime, self._listing(path))
        self._outdated.append(folder)
        subfolders, digest = [], hash(tuple(status.st_ctime_ns for status in found.values()))
        for name, status in found.items():
            inner, old = f"{path}/{name}", folder.old.get(name)
            if inner in self._hidden or self._is_recent(status):
                digest = 0
            if inner in self._hidden and old:
                folder.kept[name] = old
            if inner in self._hidden or not _is_recorded(name, status):
                continue
            if stat.S_ISDIR(status.st_mode):
                subfolders.append(name)
            if old and old.digest == _digest(status):
                folder.kept[name] = old
            else:
                folder.fresh[name] = File(inner, status, in_git_dir=bool(place.git_dir))
        if folder.fresh.keys() - folder.old.keys() or ".gitignore" in folder.fresh:
            self._list_ignored(place)
        for name in folder.old.keys() - folder.kept.keys() - set(subfolders):
            if name == ".gitignore":
                self._list_ignored(place)
            self._forget(f"{path}/{name}", place, own.st_ctime)
        folder.summary = Summary(self._trusted(own), digest, _join(found), _join(subfolders))
        return subfolders

    def _descend(self, folder: str, name: str, parent: int, place: _Place) -> None:
        if (path := f"{folder}/{name}") in self._hidden:
            return None
        try:
            descriptor = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
        except PermissionError:
            return self._skip(path, os.lstat(name, dir_fd=parent), place)
        except (FileNotFoundError, NotADirectoryError):  # it has just been removed or replaced
            return self._forget(path, place, time.time())
        try:
            status = os.fstat(descriptor)
            searchable = status.st_mode & 0o111 == 0o111 or os.access(
                ".", os.X_OK, dir_fd=descriptor
            )
            if not searchable or place.depth > MAX_DEPTH or self._is_bulk(path, status, place):
                self._skip(path, status, place)
            else:
                self._walk(path, descriptor, status, place)
        finally:
            os.close(descriptor)

    def _is_bulk(self, path: str, status: os.stat_result, place: _Place) -> bool:
        """Whether this is a large ignored folder, such as node_modules, and no repository."""
        known = self._summaries.get(path)
        if known and known.skipped and known.own_digest != _digest(status):
            self._list_ignored(place)
        if place.git_dir or path not in self._ignored(place) or os.path.lexists(f"{path}/.git"):
            return False
        if known and known.skipped and known.own_digest == _digest(status):
            return True
        count = 0
        for _, folders, files in os.walk(path):
            if (count := count + len(folders) + len(files)) > MAX_IN_IGNORED_FOLDER:
                return True
        return False

    def _skip(self, path: str, status: os.stat_result, place: _Place) -> None:
        self.unscanned.add(path)
        known = self._summaries.get(path)
        if known and known.skipped and known.own_digest == _digest(status):
            return
        if known and not known.skipped:
            self.listings |= {below: None for below in self._summaries if is_within(below, {path})}
        self.listings[path] = Summary(_digest(status), 0, b"", b"", skipped=True), "{}"
        self._note_unsaved_folder(path, status.st_ctime, place)

    def _forget(self, path: str, outer: _Place, moment: float) -> None:
        """Note that a folder is gone, with all that was in it."""
        if not (known := self._summaries.get(path)):
            return
        if known.skipped:
            self._note_unsaved_folder(path, moment, outer)
        place = self._enter(path, _split(known.names), outer)
        self._outdated.append(_Folder(path, place, None, moment, self._listing(path)))
        for name in _split(known.subfolders):
            self._forget(f"{path}/{name}", place, moment)

    def _note_unsaved_folder(self, path: str, moment: float, place: _Place) -> None:
        self.changes.append(Change(path, *UNSAVED_FOLDER, moment, git_dir=place.git_dir))

    def _compare(self, folder: _Folder) -> None:
        entries, place = dict(folder.kept), folder.place
        ignored_before = self._ignored_before.get(place.work_tree, ())
        for name in (folder.old.keys() | folder.fresh.keys()) - folder.kept.keys():
            path, file = f"{folder.path}/{name}", folder.fresh.get(name)
            before = folder.old[name].version if name in folder.old else ABSENT
            after, moment = ABSENT, folder.time
            if file and file.status:
                after, moment = file.version, file.status.st_ctime
                entries[name] = FolderEntry(after, self._trusted(file.status))
            if before != after:
                ignored = bool(file and file.ignored)
                ignored |= before.exists and is_within(path, ignored_before)
                is_git_dir = name == ".git" and not (before.blob or after.blob)
                git_dir = path if is_git_dir else place.git_dir
                self.changes.append(Change(path, before, after, moment, ignored, git_dir))
        self.listings[folder.path] = folder.summary and (folder.summary, json.dumps(entries))

    def _resolve_refs(self) -> None:
        """Replace the changes to the files that hold refs with the changes to the refs."""
        moments: dict[str, float] = {}
        for change in filter(_holds_refs, self.changes):
            moments[change.git_dir] = max(change.time, moments.get(change.git_dir, 0))
        of_refs: list[Change] = []
        for git_dir, moment in moments.items():
            before, after = self.baseline.refs.get(git_dir, {}), refs_of(Path(git_dir))
            self.baseline.refs[git_dir] = after
            of_refs += _ref_changes(git_dir, before, after, moment)
        self.changes = [*filter(self._matters, self.changes), *of_refs]

    def _matters(self, change: Change) -> bool:
        """Whether to record a change. A file that git makes again matters if it may be damaged."""
        name = change.path.removeprefix(f"{change.git_dir}/")
        if _holds_refs(change):
            is_file = change.after.exists and not change.after.is_folder
            return is_file and name not in self.baseline.refs[change.git_dir]
        if not (change.git_dir and name.startswith("objects/")):
            return True
        if GIT_CACHE.search(change.path):
            return change.after.exists
        return bool(GIT_OBJECT.search(change.path)) or name.endswith(("/alternates", ".promisor"))

    def _doubt_old_files(self) -> None:
        """Mark new content that is older than the last scan, unless that scan saw it somewhere."""
        old = {
            file.path
            for folder in self._outdated
            for file in folder.fresh.values()
            if file.status and not (file.ignored or file.in_git_dir)
            if (written := min(file.status.st_mtime, file.status.st_ctime))
            < self.previous.time - clock_tick(written)
        }
        unknown = {each.after.blob for each in self.changes if each.path in old and each.after.blob}
        unknown -= {each.before.content for each in self.changes}
        for path in self._summaries:
            if not unknown:
                return
            unknown -= {entry.version.content for entry in self._listing(path).values()}
        self.changes = [
            replace(each, doubt=MOVED_IN)
            if each.path in old and each.after.blob in unknown
            else each
            for each in self.changes
        ]

    def _listing(self, path: str) -> dict[str, FolderEntry]:
        if path not in self._summaries:
            return {}
        return parse_listing(anyio.from_thread.run_sync(self._load_listing, path))

    def _list_ignored(self, place: _Place) -> None:
        """Ask git what it ignores in a work tree, once in a scan."""
        tree = place.work_tree
        if place.git_dir or tree in self._ignored_now:
            return
        paths = []
        if Path(tree).is_dir():
            paths = anyio.from_thread.run(ignored_in, self._objects.git, Path(tree))
        self.baseline.ignored[tree], self._ignored_now[tree] = paths, set(paths)

    def _rules_differ(self, tree: str) -> bool:
        before = self._ignored_before.get(tree)
        return tree in self._ignored_now and self._ignored_now[tree] != before

    def _ignored(self, place: _Place) -> Collection[str]:
        tree = place.work_tree
        return self._ignored_now.get(tree, self._ignored_before.get(tree, ()))

    def _is_recent(self, status: os.stat_result) -> bool:
        """Whether a later change could get the same time, since a file system's clock is coarse."""
        return status.st_ctime > self.baseline.time - clock_tick(status.st_ctime)

    def _trusted(self, status: os.stat_result) -> int:
        return 0 if self._is_recent(status) else _digest(status)


def clock_tick(moment: float) -> float:
    """Return by how many seconds a file's time may lag, judging by how precise it is."""
    return CLOCK_TICK if moment % 1 else 2.0


def _still_holds(path: str, summary: Summary) -> bool:
    """Whether a folder's entries are as they were. Any change to one sets its ctime.

    A name that was added shows in the folder's own ctime, and so in the summary of its parent.
    """
    names = summary.names.split(b"/") if summary.names else ()
    try:
        folder = os.open(path, _FOLDER_FLAGS)
        try:
            times = [os.lstat(name, dir_fd=folder).st_ctime_ns for name in names]
        finally:
            os.close(folder)
    except OSError:
        return False
    return hash(tuple(times)) == summary.entries_digest and summary.own_digest != 0


def _statuses(folder: int) -> dict[str, os.stat_result]:
    found = {}
    for name in os.listdir(folder):
        try:
            found[name] = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            continue
    return found


def _is_recorded(name: str, status: os.stat_result) -> bool:
    kind = stat.S_IFMT(status.st_mode)
    ordinary = kind in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return ordinary and not _TRANSACTION_FILE.fullmatch(name)


def _holds_refs(change: Change) -> bool:
    name = change.path.removeprefix(change.git_dir)
    return bool(change.git_dir) and (name == "/packed-refs" or name.startswith("/refs/"))


def _ref_changes(
    git_dir: str, before: Mapping[str, str], after: Mapping[str, str], moment: float
) -> Iterator[Change]:
    template = Change("", ABSENT, ABSENT, moment, git_dir=git_dir)
    for name in before.keys() | after.keys():
        old, new = (
            Version(REF, refs[name]) if name in refs else ABSENT for refs in (before, after)
        )
        if old != new:
            yield replace(template, path=f"{git_dir}/{name}", before=old, after=new)


def _digest(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns))


def _digest_of_rules(work_tree: Path) -> int:
    git_dir, digests = git_dir_of(work_tree), []
    for file in (git_dir / "index", common_dir_of(git_dir) / "info/exclude"):
        with suppress(OSError):
            digests.append(_digest(file.stat()))
    return hash(tuple(digests))


def _join(names: Collection[str]) -> bytes:
    return os.fsencode("/".join(names))


def _split(names: bytes) -> list[str]:
    return os.fsdecode(names).split("/") if names else []

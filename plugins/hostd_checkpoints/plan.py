"""A rewind's plan for files and git history: what it shows, and what it writes."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from runtime_bridge import FileWrite
from runtime_bridge.protocol import FileChange, FileChanges, PathReason

from .history import History
from .objects import Objects
from .reversal import Reversal, reverse
from .versions import Change, Version, parent_of

Pairs = Mapping[str, tuple[Version, Version]]


class Plan:
    """How some recorded changes would be reversed now."""

    def __init__(self, objects: Objects, root: Path) -> None:
        self.files = Reversal()
        self.notes: list[str] = []
        self._objects = objects
        self._root = root
        self._histories: list[History] = []

    @classmethod
    async def reversing(
        cls,
        objects: Objects,
        root: Path,
        changes: Sequence[Change],
        overwrite: Collection[str] = (),
    ) -> Self:
        """Make the plan. `overwrite` has conflicting paths, as they are shown, to change anyway."""
        plan = cls(objects, root)
        by_git_dir = defaultdict(list)
        for change in changes:
            by_git_dir[change.git_dir].append(change)
        chosen = set(overwrite)
        paths = {*by_git_dir, *(change.path for change in changes)} if chosen else ()
        forced = {path for path in paths if plan.shown(path) in chosen}
        plan.files = await reverse(objects, root, by_git_dir.pop("", []), forced)
        for git_dir, inside in sorted(by_git_dir.items()):
            await plan._add_history(git_dir, inside, forced=git_dir in forced)
        return plan

    def shown(self, path: str) -> str:
        """Return a path as clients see it: relative if it is in the project, and valid Unicode."""
        return os.fsencode(path.removeprefix(f"{self._root}/")).decode(errors="replace")

    def revision(self) -> tuple[str, str]:
        """Return digests of what is written, and of the conflicts, which matter only if chosen."""
        files = self.files
        written = [
            sorted(self._pairs().items()),
            *(sorted(h.targets.items()) for h in self._histories),
        ]
        conflicts = [(p, p in files.now and files.now[p].version) for p in sorted(files.conflicts)]
        return digest_of(written), digest_of(conflicts)

    async def describe(self, *, forwards: bool = False) -> FileChanges:
        """Say what the plan changes, or with `forwards`, the changes that it would take back."""
        pairs, conflicts = self._pairs(), self.files.conflicts
        if forwards:
            pairs = {path: (old, new) for path, (new, old) in pairs.items()} | self.files.overlapped
            conflicts = {path: why for path, why in conflicts.items() if path not in pairs}
        public = {
            path.removeprefix(f"{self._root}/").lstrip("/"): pair
            for path, pair in pairs.items()
            if path not in self.files.secret and all(version.saved for version in pair)
        }
        old, new = (
            {path: pair[i] for path, pair in public.items() if pair[i].blob} for i in (0, 1)
        )
        return {
            "files": list(self._listed(pairs)),
            "diff": await self._objects.diff(old, new),
            "conflicts": self._with_reasons(conflicts),
            "not_covered": self._with_reasons(self.files.not_covered),
        }

    def writes(self) -> Iterator[FileWrite]:
        """Yield the writes that carry the plan out. It reads blobs, so consume it in a thread."""
        parts: list[Reversal | History] = [self.files, *self._histories]
        for part in parts:
            for path, target in part.targets.items():
                now = part.now[path]
                write = partial(FileWrite, Path(path), now.status)
                if target.is_file:
                    content = partial(self._objects.copy, target)
                    original = Path(path) if now.version.is_file else None
                    yield write("file", content, mode=target.mode, attributes_from=original)
                elif target.is_folder:
                    yield write("folder", mode=target.mode)
                elif target.exists:
                    yield write("link", self._objects.read(target.content))
                else:
                    yield write("nothing")

    async def _add_history(self, git_dir: str, changes: Sequence[Change], *, forced: bool) -> None:
        history = everything = History(self._objects, Path(git_dir))
        await everything.reverse(changes)
        if not forced and (doubt := next((each.doubt for each in changes if each.doubt), "")):
            history = History(self._objects, Path(git_dir))
            # An object does no harm, and a ref that is restored may need it.
            await history.reverse([c for c in changes if c.before.is_borrowed or not c.doubt])
            if history.targets != everything.targets:
                self.files.conflicts[git_dir] = doubt
        self._histories.append(history)
        self.files.not_covered |= history.not_covered
        place = "" if git_dir == f"{self._root}/.git" else f"{self.shown(git_dir)}: "
        self.notes += [self.shown(place + note) for note in history.notes.values()]

    def _pairs(self) -> dict[str, tuple[Version, Version]]:
        return {path: (self.files.now[path].version, v) for path, v in self.files.targets.items()}

    def _listed(self, pairs: Pairs) -> Iterator[FileChange]:
        """List each file, and each folder whose coming or going no file below it implies."""
        implied = {parent_of(path) for path in pairs}
        for path, (old, new) in sorted(pairs.items()):
            if old.is_folder != new.is_folder and path in implied and not (old.blob or new.blob):
                continue
            change = (
                "modified" if old.exists and new.exists else "added" if new.exists else "deleted"
            )
            yield {"path": self.shown(path), "change": change}

    def _with_reasons(self, reasons: Mapping[str, str]) -> list[PathReason]:
        return [{"path": self.shown(path), "reason": why} for path, why in sorted(reasons.items())]


def digest_of(value: object) -> str:
    """Return a short digest of plain data."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]

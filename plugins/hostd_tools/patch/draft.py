"""Applies a patch in memory, without writing to disk."""

import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path

from runtime_bridge import Limits, folder_of

from ..files import MIB, absolute, check_readable, read_file, resolve, resolve_within
from .commit import PlannedFile
from .diff import unified_diff
from .edits import MAX_PLACES, Edit, FileLines
from .replacing import encoded, replacement, rewrite
from .syntax import Add, Delete, Operation, PatchError, Replace, Update, Write

MAX_FILE_BYTES = 16 * MIB
_MAX_SHOWN_DELETION = MIB


class Draft:
    """The files as a patch would leave them. Each operation sees the results of earlier ones."""

    def __init__(self, cwd: Path, limits: Limits) -> None:
        self._cwd = resolve(cwd, ".")
        self._limits = limits
        self._changes: dict[Path, PlannedFile] = {}
        self._diffs: list[str] = []
        self._summary: list[str] = []

    @property
    def changes(self) -> list[PlannedFile]:
        """The changes to pass to `commit`."""
        return list(self._changes.values())

    @property
    def writes(self) -> tuple[Path, ...]:
        """The resolved paths that are written. Removing a link counts as a write to its folder."""
        paths = (c.path.parent if _is_link(c.found) else c.path for c in self.changes)
        return tuple(dict.fromkeys(paths))

    @property
    def diff(self) -> str:
        """The unified diff of all operations."""
        return "".join(self._diffs)

    @property
    def summary(self) -> str:
        """A line for each operation, for the model."""
        return "\n".join(self._summary)

    def apply(self, operation: Operation) -> None:
        """Apply one operation. Raises `HostError` if it does not fit the files."""
        match operation:
            case Add():
                self._add(operation.path, "".join(f"{line}\n" for line in operation.lines).encode())
            case Delete():
                self._delete(operation)
            case Update():
                self._update(operation)
            case Replace(path, old, new, everywhere):
                edits_of = partial(
                    replacement,
                    old_text=old,
                    new_text=new,
                    everywhere=everywhere,
                    max_growth=MAX_FILE_BYTES,
                )
                self._edit(path, edits_of)
            case Write(path, text) if _lstat(self._entry(path)):
                self._edit(path, partial(rewrite, content=encoded(text)))
            case Write(path, text):
                self._add(path, encoded(text))

    def _add(self, name: str, content: bytes) -> None:
        path = self._entry(name)
        lines = content.splitlines(keepends=True)
        self._create(path, content)
        edits = [Edit(0, 0, lines)] if lines else []
        self._diffs.append(unified_diff(None, self._name(path), [], edits))
        self._summary.append(f"Added {self._name(path)} (+{len(lines)})")

    def _delete(self, delete: Delete) -> None:
        change = self._existing(self._entry(delete.path))
        name = self._name(change.path)
        lines = self._shown_content(change).splitlines(keepends=True)
        edits = [Edit(0, len(lines))] if lines else []
        self._diffs.append(unified_diff(name, None, lines, edits))
        self._summary.append(f"Deleted {name}")
        change.content, change.exists = None, False

    def _update(self, update: Update) -> None:
        edits_of = partial(FileLines.edits, hunks=update.hunks) if update.hunks else None
        self._edit(update.path, edits_of, update.move_to)
        self._summary += (
            f"  Hunk {number} has no context lines, so it went to the end of the file."
            for number, hunk in enumerate(update.hunks, 1)
            if not hunk.old_lines and not hunk.at_end
        )

    def _edit(
        self,
        name: str,
        edits_of: Callable[[FileLines], list[Edit]] | None,
        move_to: str | None = None,
    ) -> None:
        path = self._entry(name)
        if path not in self._changes and _is_link(_lstat(path)):
            if move_to:
                raise PatchError(f"{name} is a symbolic link. Move it with mv.")
            path = resolve_within(self._limits, self._cwd, path)
        change = self._existing(path)
        if edits_of and change.content is None and not os.access(path, os.W_OK):
            raise PatchError(f"{name} is read-only. Change its mode first.")
        target = self._entry(move_to) if move_to else path
        old_name, new_name = self._name(path), self._name(target)

        content = read_file(path, MAX_FILE_BYTES) if change.content is None else change.content
        lines: list[bytes] = []
        edits: list[Edit] = []
        if edits_of:
            document = FileLines(old_name, content)
            try:
                lines, edits = document.lines, edits_of(document)
            except PatchError as error:
                raise PatchError(str(error), quotes=str(path)) from None
            content = document.edited(edits)

        if target == path:
            change.content = content
        else:
            self._create(target, content).attributes_from = change.attributes_from
            change.content, change.exists = None, False
        self._diffs.append(unified_diff(old_name, new_name, lines, edits))
        self._summary.append(_describe(old_name, new_name, edits))

    def _entry(self, name: str) -> Path:
        """The folder entry that `name` means: all links but the last are resolved."""
        path = absolute(self._limits, self._cwd, name)
        if name.endswith("/") or path.name in ("", ".."):
            raise PatchError(f"{name} names a folder, not a file.")
        folder = resolve_within(self._limits, self._cwd, self._limits.locate(path).parent)
        entry = self._limits.locate(folder / path.name)
        check_readable(entry.parent, self._limits)
        check_readable(entry, self._limits)
        return entry

    def _change(self, path: Path) -> PlannedFile:
        if path not in self._changes:
            found = _lstat(path)
            self._changes[path] = PlannedFile(
                path, found, found is not None, path if found else None
            )
        return self._changes[path]

    def _existing(self, path: Path) -> PlannedFile:
        change = self._change(path)
        if not change.exists:
            raise PatchError(f"{self._name(path)} does not exist. Paths start at {self._cwd}.")
        if change.found and not (stat.S_ISREG(change.found.st_mode) or _is_link(change.found)):
            raise PatchError(f"{self._name(path)} is not a regular file.")
        return change

    def _create(self, path: Path, content: bytes) -> PlannedFile:
        change = self._change(path)
        if change.exists:
            raise PatchError(
                f"{self._name(path)} already exists. Update it, or to replace it, "
                f"put '*** Delete File: {self._name(path)}' earlier in the same patch."
            )
        change.content, change.exists = content, True
        if _is_link(change.found) and change.attributes_from == path:
            change.attributes_from = None
        return change

    def _shown_content(self, change: PlannedFile) -> bytes:
        """What the diff shows of a file that is deleted."""
        if change.content is not None or change.found is None:
            return change.content or b""
        if _is_link(change.found):
            with folder_of(change.path) as folder:
                target = os.readlink(change.path.name, dir_fd=folder)
            return b"(a symbolic link to %s)\n" % os.fsencode(target)
        if change.found.st_size <= _MAX_SHOWN_DELETION:
            content = read_file(change.path, _MAX_SHOWN_DELETION)
            if b"\0" not in content:
                return content
        return f"({change.found.st_size:,} bytes, not shown)\n".encode()

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._cwd) if path.is_relative_to(self._cwd) else path)


def _describe(old_name: str, new_name: str, edits: list[Edit]) -> str:
    what = f"Updated {old_name}" if old_name == new_name else f"Moved {old_name} to {new_name}"
    added, removed = sum(len(e.lines) for e in edits), sum(e.stop - e.start for e in edits)
    spans, shift = [], 0
    for edit in edits[:MAX_PLACES]:  # as the lines are numbered now
        first, count = edit.start + shift + 1, len(edit.lines)
        spans.append(f"{first}-{first + count - 1}" if count > 1 else str(first))
        shift += count - (edit.stop - edit.start)
    where = ", ".join(spans) + (" and more" if edits[MAX_PLACES:] else "")
    noun = "line" if where.isdecimal() else "lines"
    return f"{what} (+{added} -{removed}){f' at {noun} {where}' if edits else ''}"


def _lstat(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PatchError(f"Cannot use {path}: {error.strerror}.") from None


def _is_link(found: os.stat_result | None) -> bool:
    return found is not None and stat.S_ISLNK(found.st_mode)

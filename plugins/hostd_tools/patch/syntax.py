"""Parses the patch format, as leniently as possible without guessing."""

import re
from collections import deque
from dataclasses import dataclass
from typing import TypeAlias

from runtime_bridge import HostError

MAX_PATCH_CHARACTERS = 8_000_000

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File:\s*(\S.*)")
_MOVE = re.compile(r"\*\*\* Move to:\s*(\S.*)")
_HEREDOC = re.compile(r"""(?:apply_patch\s*)?<<-?\s*(['"]?)(\w+)\1""")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@.*")


class PatchError(HostError):
    """A patch is malformed, or does not fit the files."""

    kind = "bad_patch"


@dataclass(frozen=True, slots=True)
class Hunk:
    """One group of changed lines, with their context."""

    lines: tuple[str, ...]
    """Each starts with its sign: a space, `-` or `+`."""
    anchors: tuple[str, ...] = ()
    """The texts after `@@`: lines to find first, one below the other."""
    at_end: bool = False

    @property
    def old_lines(self) -> list[str]:
        """The lines that the file must contain: context and removed lines."""
        return [line[1:] for line in self.lines if line[0] != "+"]


@dataclass(frozen=True, slots=True)
class Add:
    """An operation that creates a file."""

    path: str
    lines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Delete:
    """An operation that deletes a file."""

    path: str


@dataclass(frozen=True, slots=True)
class Update:
    """An operation that edits a file, moves it, or both."""

    path: str
    hunks: tuple[Hunk, ...]
    move_to: str | None = None


@dataclass(frozen=True, slots=True)
class Replace:
    """The operation of `edit_file`."""

    path: str
    old: str
    new: str
    everywhere: bool


@dataclass(frozen=True, slots=True)
class Write:
    """The operation of `write_file`."""

    path: str
    text: str


Operation: TypeAlias = Add | Delete | Update | Replace | Write


def parse(patch: str) -> list[Operation]:
    """Return a patch's operations. Raises `PatchError` if it is malformed."""
    if len(patch) > MAX_PATCH_CHARACTERS:
        raise PatchError(f"The patch is over {MAX_PATCH_CHARACTERS:,} characters. Split it.")
    if re.search("[\ud800-\udfff]", patch):
        raise PatchError("The patch is not valid Unicode: it contains half of a surrogate pair.")
    reader = _Reader(patch)
    operations = []
    while reader.skip_blank():
        operations.append(_operation(reader))
    if not operations:
        raise PatchError("The patch names no file.")
    return operations


class _Reader:
    """The lines between the two markers, with their numbers for error messages."""

    def __init__(self, patch: str) -> None:
        text = patch.removeprefix("\ufeff").strip()
        lines = deque(line.removesuffix("\r") for line in text.split("\n"))
        self._number = 2
        heredoc = _HEREDOC.fullmatch(lines[0].strip())
        if heredoc and len(lines) > 2 and lines[-1].strip() == heredoc[2]:
            lines.pop()
            lines.popleft()
            self._number += 1
        if lines.popleft().strip() != _BEGIN:
            raise PatchError(f"The first line of the patch must be '{_BEGIN}'.")
        if not lines or lines.pop().strip() != _END:
            raise PatchError(f"The last line of the patch must be '{_END}'. Was it cut off?")
        while lines and lines[-1].rstrip() == _END:
            lines.pop()
        self._lines = lines

    @property
    def next(self) -> str:
        return self._lines[0] if self._lines else _END

    def take(self) -> str:
        self._number += 1
        return self._lines.popleft()

    def skip_blank(self) -> bool:
        """Skip blank lines, and return whether any line is left."""
        while not self.next.strip():
            self.take()
        return bool(self._lines)

    def expected(self, what: str) -> PatchError:
        found = self.next[:200]
        return PatchError(
            f"Line {self._number} of the patch: expected {what}, but found {found!r}."
        )


def _operation(reader: _Reader) -> Operation:
    header = _HEADER.fullmatch(reader.next.strip())
    if not header:
        raise reader.expected("'*** Add File: ', '*** Update File: ' or '*** Delete File: '")
    reader.take()
    verb, path = header.groups()
    if verb == "Add":
        return Add(path, _new_file(reader))
    return Delete(path) if verb == "Delete" else _update(reader, path)


def _new_file(reader: _Reader) -> tuple[str, ...]:
    lines = []
    while not reader.next.strip() or reader.next.startswith("+"):
        lines.append(reader.take())
    if not reader.next.lstrip().startswith("***"):
        raise reader.expected("'+' before each line of a new file")
    while lines and not lines[-1].strip():
        lines.pop()
    return tuple(line.removeprefix("+") for line in lines)


def _update(reader: _Reader, path: str) -> Update:
    if move := _MOVE.fullmatch(reader.next.rstrip()):
        reader.take()
    hunks = []
    while _at_hunk(reader):
        hunks.append(_hunk(reader))
    if not hunks and not move:
        raise reader.expected(f"a hunk for {path}")
    return Update(path, tuple(hunks), move[1] if move else None)


def _at_hunk(reader: _Reader) -> bool:
    return reader.skip_blank() and not reader.next.startswith("***")


def _hunk(reader: _Reader) -> Hunk:
    headers = []
    while reader.next.startswith("@@"):
        headers.append(reader.take()[2:].removeprefix(" ").rstrip())
    lines = []
    while reader.next[:1] in ("", " ", "-", "+"):
        lines.append(reader.take() or " ")
    if not lines or not reader.next.startswith(("@@", "***")):
        raise reader.expected("a line that starts with ' ' (context), '-' or '+'")
    if at_end := reader.next.rstrip() == _END_OF_FILE:
        reader.take()

    # Models miscount, so the line numbers of a unified diff are dropped, if context can stand in.
    has_context = any(line[0] != "+" for line in lines)
    anchors = (h for h in headers if h and not (has_context and _LINE_NUMBERS.fullmatch(h)))
    return Hunk(tuple(lines), tuple(anchors), at_end)

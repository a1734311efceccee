"""Turns hunks into edits of a file's bytes.

Lines are decoded only to be compared, and context lines are never rewritten. So every line that a
hunk does not remove keeps its exact bytes, whatever its whitespace, line ending or encoding.
"""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import webencodings

from ..files import LINE_CUT_MARKER
from .matching import LineFinder
from .syntax import Hunk, PatchError

MAX_PLACES = 20
"""How many places in a file one message names."""

_MAX_QUOTED_LINES = 30
_MAX_QUOTED_WIDTH = 300


@dataclass(slots=True)
class Edit:
    """A replacement of the lines from `start` up to, but not including, `stop` with `lines`."""

    start: int
    stop: int
    lines: list[bytes] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Placed:
    """A hunk, with the index of its first line and that of its first `@@` line, if it has one."""

    number: int
    hunk: Hunk
    start: int
    top: int


class FileLines:
    """A file's content as lines of bytes, with their line endings."""

    def __init__(self, name: str, content: bytes) -> None:
        # Without its leading zeros, the byte-order mark of UTF-32 is that of UTF-16.
        if webencodings.decode(content[:4].removeprefix(b"\0\0"), "utf-8")[1].name != "utf-8":
            raise PatchError(f"{name} is in UTF-16 or UTF-32. Convert it to UTF-8 first.")
        self.name = name
        self._content = content
        self._bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        self.lines = content.removeprefix(self._bom).splitlines(keepends=True)
        # Bytes that are not UTF-8 read as they do in a command's output, where the model saw them.
        self._texts = [line.rstrip(b"\r\n").decode(errors="replace") for line in self.lines]
        self._finder = LineFinder(self._texts)

    def edits(self, hunks: Sequence[Hunk]) -> list[Edit]:
        """Locate the hunks, and return their edits in order, with adjacent ones merged."""
        edits: list[Edit] = []
        cursor = 0
        placed: list[_Placed] = []
        for number, hunk in enumerate(hunks, 1):
            anchor = self._finder.find(hunk.anchors[:1], cursor) if hunk.anchors else None
            cursor = self._skip_to_anchors(hunk, number, cursor)
            if hunk.old_lines:
                hunk, start = self._locate(hunk, number, cursor)
                placed.append(_Placed(number, hunk, start, start if anchor is None else anchor))
                edits += _merged(_changes(hunk, start))
                cursor = start + len(hunk.old_lines)
            else:
                edits += _changes(hunk, len(self.lines))
        for each, following in zip_longest(placed, placed[1:]):
            self._check_unique(each, following.top if following else len(self.lines))
        edits = _merged(sorted(edits, key=lambda edit: edit.start))
        self.check_encoding([line for edit in edits for line in edit.lines])
        return _merged([self._with_endings(edit) for edit in edits])

    def edited(self, edits: Sequence[Edit]) -> bytes:
        """Return the file's content with the edits applied."""
        pieces: list[bytes] = []
        cursor = 0
        for edit in edits:
            pieces += self.lines[cursor : edit.start] + edit.lines
            cursor = edit.stop
        # A model that saw the BOM may have repeated it.
        return self._bom + b"".join(pieces + self.lines[cursor:]).removeprefix(self._bom)

    def _skip_to_anchors(self, hunk: Hunk, number: int, cursor: int) -> int:
        for anchor in hunk.anchors:
            found = self._finder.find([anchor], cursor)
            if found is None:
                raise self._mismatch(f"the @@ line of hunk {number}", [anchor], cursor)
            cursor = found + 1
        return cursor

    def _locate(self, hunk: Hunk, number: int, cursor: int) -> tuple[Hunk, int]:
        # A hunk may begin by repeating its anchor, but a match below the anchor comes first.
        for start in (cursor, cursor - 1) if hunk.anchors else (cursor,):
            for variant in _variants(hunk):
                old = variant.old_lines
                first = max(start, len(self.lines) - len(old)) if hunk.at_end else start
                if (found := self._finder.find(old, first)) is not None:
                    return variant, found
        raise self._mismatch(f"hunk {number}", hunk.old_lines, cursor, hunk.at_end)

    def _check_unique(self, placed: _Placed, stop: int) -> None:
        """Refuse a hunk that also fits further down, before the line where the next one begins.

        Below an `@@` line the first match is meant, so only a repeated `@@` line makes another.
        """
        hunk, old, found = placed.hunk, placed.hunk.old_lines, [placed.start]
        if hunk.at_end:
            return
        tops = self._finder.repeats(hunk.anchors[:1] or old, placed.top, stop)
        for top in tops:
            if top <= found[-1]:
                continue
            below: int | None = top
            for anchor in hunk.anchors[1:]:
                below = None if below is None else self._finder.find([anchor], below + 1)
            start = below and next(self._finder.repeats(old, placed.start, stop, below), None)
            if not start or len(found) > MAX_PLACES:
                break
            found.append(start)
        if found[1:]:
            raise PatchError(
                f"{self.name}: hunk {placed.number} fits at {places(found)}. Add context lines, or"
                " an @@ line above it, so that it fits only one place."
            )

    def _mismatch(
        self, what: str, wanted: Sequence[str], cursor: int, at_end: bool = False
    ) -> PatchError:
        place = "at the end of the file" if at_end else f"below line {cursor}"
        if (found := self._finder.find(wanted, 0)) is not None:
            return PatchError(
                f"{self.name}: {what} matches at line {found + 1}, but must match {place}. "
                "Hunks go in the file's order, below their @@ lines, and do not overlap."
            )
        return self.not_found(what, wanted)

    def not_found(self, what: str, wanted: Sequence[str]) -> PatchError:
        """Return an error that shows the lines most like the wanted ones."""
        shown = wanted[:_MAX_QUOTED_LINES]
        first = max(0, self._finder.nearest(wanted) - 2)
        nearest = enumerate(self._texts[first : first + len(shown) + 4], first + 1)
        report = [
            f"{self.name}: {what} does not match. It expects:",
            *(f"{'':>6}| {_quoted(line)}" for line in shown),
            "The nearest lines in the file are:" if self._texts else "The file is empty.",
            *(f"{number:>6}| {_quoted(line)}" for number, line in nearest),
        ]
        return PatchError("".join(line.removesuffix("\n") + "\n" for line in report))

    def check_encoding(self, added: Iterable[bytes]) -> None:
        """Raise `PatchError` if adding this text would mix two encodings."""
        if all(text.isascii() for text in added):
            return
        try:
            self._content.decode()
        except UnicodeDecodeError as error:
            raise PatchError(
                f"{self.name} is not UTF-8 (see byte {error.start}), so an edit can add only "
                "ASCII to it. Convert it with iconv first."
            ) from None

    def _with_endings(self, edit: Edit) -> Edit:
        """End each new line like the line that it replaces, or else like the one above."""
        last = max(edit.stop - 1, 0)
        lines = [text + self.ending(min(i, last)) for i, text in enumerate(edit.lines, edit.start)]
        if lines and self.lines and edit.stop == len(self.lines) and not ending_of(self.lines[-1]):
            # The file has no final newline, and gets none.
            lines[-1] = edit.lines[-1] or lines[-1]
            if edit.start == edit.stop:
                return Edit(last, edit.stop, [self.lines[last] + self.ending(last), *lines])
        return Edit(edit.start, edit.stop, lines)

    def ending(self, index: int) -> bytes:
        """The line ending of a line, or else of the one above."""
        nearby = reversed(self.lines[max(index - 1, 0) : index + 1])
        return next(filter(None, map(ending_of, nearby)), b"\n")


def places(indexes: Sequence[int]) -> str:
    """Name the lines with these indexes, up to `MAX_PLACES` of them."""
    numbers = ", ".join(str(index + 1) for index in indexes[:MAX_PLACES])
    return f"lines {numbers}{' and more' if indexes[MAX_PLACES:] else ''}"


def ending_of(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


def _quoted(line: str) -> str:
    cut = f"\n{LINE_CUT_MARKER}" if line[_MAX_QUOTED_WIDTH:] else ""
    return line[:_MAX_QUOTED_WIDTH] + cut


def _variants(hunk: Hunk) -> Iterator[Hunk]:
    """The hunk as written, and then without a blank last line, which may be mere spacing."""
    yield hunk
    last = max(i for i, line in enumerate(hunk.lines) if line[0] != "+")
    if not hunk.lines[last][1:]:
        yield replace(hunk, lines=hunk.lines[:last] + hunk.lines[last + 1 :])


def _changes(hunk: Hunk, index: int) -> Iterator[Edit]:
    for line in hunk.lines:
        if line[0] == "+":
            yield Edit(index, index, [line[1:].encode()])
            continue
        if line[0] == "-":
            yield Edit(index, index + 1)
        index += 1


def _merged(edits: Iterable[Edit]) -> list[Edit]:
    merged: list[Edit] = []
    for edit in edits:
        if merged and merged[-1].stop == edit.start:
            merged[-1].stop = edit.stop
            merged[-1].lines += edit.lines
        else:
            merged.append(edit)
    return merged

"""Turns hunks into edits of a file's bytes.

Lines are decoded only to be compared, and context lines are never rewritten. So every line that a
hunk does not remove keeps its exact bytes, whatever its whitespace, line ending or encoding.
"""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import webencodings

from .matching import LineFinder
from .syntax import Hunk, PatchError

_MAX_QUOTED_LINES = 30


@dataclass(slots=True)
class Edit:
    """A replacement of the lines from `start` up to, but not including, `stop` with `lines`."""

    start: int
    stop: int
    lines: list[bytes] = field(default_factory=list)


class Document:
    """A file's content as lines of bytes, with their line endings."""

    def __init__(self, name: str, content: bytes) -> None:
        # Without its leading zeros, the byte-order mark of UTF-32 is that of UTF-16.
        if webencodings.decode(content[:4].removeprefix(b"\0\0"), "utf-8")[1].name != "utf-8":
            raise PatchError(f"{name} is in UTF-16 or UTF-32. Convert it to UTF-8 first.")
        self._name = name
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
        for number, hunk in enumerate(hunks, 1):
            cursor = self._skip_to_anchors(hunk, number, cursor)
            if hunk.old_lines:
                hunk, start = self._locate(hunk, number, cursor)
                edits += _merged(_changes(hunk, start))
                cursor = start + len(hunk.old_lines)
            else:
                edits += _changes(hunk, len(self.lines))
        edits = _merged(sorted(edits, key=lambda edit: edit.start))
        self._check_encoding(edits)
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

    def _mismatch(
        self, what: str, wanted: Sequence[str], cursor: int, at_end: bool = False
    ) -> PatchError:
        place = "at the end of the file" if at_end else f"below line {cursor}"
        if (found := self._finder.find(wanted, 0)) is not None:
            return PatchError(
                f"{self._name}: {what} matches at line {found + 1}, but must match {place}. "
                "Hunks go in the file's order, below their @@ lines, and do not overlap."
            )
        shown = wanted[:_MAX_QUOTED_LINES]
        first = max(0, self._finder.nearest(wanted) - 2)
        nearest = enumerate(self._texts[first : first + len(shown) + 4], first + 1)
        report = [
            f"{self._name}: {what} does not match. It expects:",
            *(f"{'':>6}| {line[:300]}" for line in shown),
            "The nearest lines in the file are:" if self._texts else "The file is empty.",
            *(f"{number:>6}| {line[:300]}" for number, line in nearest),
        ]
        return PatchError("\n".join(report))

    def _check_encoding(self, edits: Sequence[Edit]) -> None:
        if all(line.isascii() for edit in edits for line in edit.lines):
            return
        try:
            self._content.decode()
        except UnicodeDecodeError as error:
            raise PatchError(
                f"{self._name} is not UTF-8 (see byte {error.start}), so a patch can add only "
                "ASCII to it. Convert it with iconv first."
            ) from None

    def _with_endings(self, edit: Edit) -> Edit:
        """End each new line like the line that it replaces, or else like the one above."""
        last = max(edit.stop - 1, 0)
        lines = [text + self._ending(min(i, last)) for i, text in enumerate(edit.lines, edit.start)]
        if lines and self.lines and edit.stop == len(self.lines) and not _ending_of(self.lines[-1]):
            # The file has no final newline, and gets none.
            lines[-1] = edit.lines[-1] or lines[-1]
            if edit.start == edit.stop:
                return Edit(last, edit.stop, [self.lines[last] + self._ending(last), *lines])
        return Edit(edit.start, edit.stop, lines)

    def _ending(self, index: int) -> bytes:
        nearby = reversed(self.lines[max(index - 1, 0) : index + 1])
        return next(filter(None, map(_ending_of, nearby)), b"\n")


def _ending_of(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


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

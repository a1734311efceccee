"""Turns an exact replacement, or a file's whole new text, into edits of its lines.

Text is compared with each line ending read as a newline, since a model cannot see the difference.
"""

import difflib
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from .edits import MAX_PLACES, Edit, FileLines, ending_of, places
from .syntax import MAX_PATCH_CHARACTERS, PatchError

_MAX_COMPARED_LINES = 500  # comparing takes more than linear time


def encoded(text: str) -> bytes:
    """Return a tool's argument as UTF-8. Raises `PatchError` if it is too long or malformed."""
    if len(text) > MAX_PATCH_CHARACTERS:
        raise PatchError(f"The text is over {MAX_PATCH_CHARACTERS:,} characters. Split it.")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise PatchError("The text is not valid Unicode: it has half a surrogate pair.") from None


def replacement(
    document: FileLines, old_text: str, new_text: str, *, everywhere: bool, max_growth: int
) -> list[Edit]:
    """Return the edits that replace `old_text`, which must occur once unless `everywhere`."""
    old, new = _with_newlines(encoded(old_text)), _with_newlines(encoded(new_text))
    if not old:
        raise PatchError("old_string is empty. To create a file, use write_file.")
    if old == new:
        raise PatchError("old_string and new_string are the same.")
    document.check_encoding([new])
    lines = list(map(_with_newlines, document.lines))
    text, starts = b"".join(lines), list(accumulate(map(len, lines), initial=0))
    if old not in text:
        raise document.not_found("old_string", old.decode().removesuffix("\n").split("\n"))
    if everywhere and text.count(old) * (len(new) - len(old)) > max_growth:
        raise PatchError(f"That would add over {max_growth >> 20} MiB to {document.name}.")
    found = [text.find(old)]
    while (at := text.find(old, found[-1] + (len(old) if everywhere else 1))) >= 0:
        found.append(at)
        if not everywhere and len(found) > MAX_PLACES:
            break
    if len(found) > 1 and not everywhere:
        where = places([bisect_right(starts, at) - 1 for at in found])
        raise PatchError(
            f"{document.name}: old_string occurs at {where}. Include nearby lines to make it"
            " unique, or set replace_all."
        )
    spans: list[list[int]] = []  # of lines, and apart from each other
    for at in found:
        first, stop = bisect_right(starts, at) - 1, bisect_right(starts, at + len(old))
        if not spans or first >= spans[-1][1]:
            spans.append([first, stop])
        spans[-1][1] = min(stop, len(lines))
    return [
        edit
        for first, stop in spans
        for edit in _changes(
            document, lines, first, stop, text[starts[first] : starts[stop]].replace(old, new)
        )
    ]


def rewrite(document: FileLines, content: bytes) -> list[Edit]:
    """Return the edits that lead to `content`. Line endings stay, unless it has a CR itself."""
    document.check_encoding([content])  # or bytes that the model could not read would be lost
    if b"\r" in content:
        return list(_differences(document.lines, content.splitlines(keepends=True)))
    lines = list(map(_with_newlines, document.lines))
    return list(_changes(document, lines, 0, len(lines), content))


def _changes(
    document: FileLines, lines: Sequence[bytes], first: int, stop: int, new: bytes
) -> Iterator[Edit]:
    for edit in _differences(lines[first:stop], new.splitlines(keepends=True)):
        start, last = first + edit.start, max(first + edit.stop - 1, 0)
        ended = [
            line[:-1] + document.ending(min(index, last)) if ending_of(line) else line
            for index, line in enumerate(edit.lines, start)
        ]
        yield Edit(start, first + edit.stop, ended)


def _differences(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Edit]:
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        yield Edit(head, head + len(old), list(new))
        return
    for kind, start, stop, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield Edit(head + start, head + stop, list(new[first:last]))


def _common(old: Sequence[bytes], new: Sequence[bytes]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _with_newlines(text: bytes) -> bytes:
    return re.sub(rb"\r\n?", b"\n", text)

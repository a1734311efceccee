"""Recognises the lines of a private key that are shown without its header and footer. Pure.

They are random base64, wrapped at 64 characters as in PEM, or at 70 as by OpenSSH. A certificate's
lines look the same, so such lines count as a key's unless something shows that they are not.
"""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from itertools import groupby
from string import ascii_letters, digits
from typing import NamedTuple

_WIDTHS = (64, 70)
MAX_GAP = 300
"""Characters between two lines, or between a line and a header or footer."""

# A search for fixed text in the translated bytes is ten times as fast as one for a class.
_AS_X = bytes(b"-x"[chr(byte) in f"{ascii_letters}{digits}+/"] for byte in range(256))
_LONG_WORD = re.compile(b"x" * 40 + b"x*")
_ESCAPE = re.compile(r"(?<=\\)[nrt]|(?<=[\[;])\d{0,3}[mK]|")  # as in JSON, or a colour
_LINE_BREAK = re.compile(r"\n|\\n")
_LINE_END = re.compile(r"[\r\n\x1b]|\\[rn]|(?:\^M)?\$?$", re.MULTILINE)
_AS_A_VALUE = re.compile(r"(?:[=._]|[a-z]: )\Z")
_LAST_LINE = re.compile(
    r"(?:\r|\\r)?(?:\n|\\n)(?:\S{1,200}[:-]\d+[:-]|[^A-Za-z\n]{0,16}?)"
    r"((?:[A-Za-z0-9+/]{4}){0,17}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)|[A-Za-z0-9+/]{16,68})"
    r"(?=[\r\n]|\\[rn]|\Z)"
)
_MARKER = re.compile(r"----[- ](BEGIN|END) ([A-Z0-9 ]{1,50})----")
_UPPER, _LOWER = re.compile("[A-Z]"), re.compile("[a-z]")


class _Line(NamedTuple):
    """A long word of base64, and where it stands."""

    start: int
    end: int
    """After any padding."""
    data: str

    @property
    def is_wider(self) -> bool:
        """Whether it is too long for a key's."""
        return len(self.data) > max(_WIDTHS)


def lines_in(text: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each line that may be a private key's."""
    if len(text) < _WIDTHS[0]:
        return
    for block in _blocks(text):
        if _is_like_a_key(text, block) and not _is_labelled_public(text, block):
            yield from _spans(text, block)


def other_data_in(file: str, *, unlabelled: bool) -> Iterator[str]:
    """The lines of a whole file that look like a key's, but stand under a label that says no.

    With `unlabelled` also those under no label, if the file mentions nothing private.
    """
    unlabelled = unlabelled and "private" not in file.lower()
    for block in _blocks(file):
        if _is_like_a_key(file, block) and (unlabelled or _is_labelled_public(file, block)):
            yield from (file[start:end] for start, end in _spans(file, block))


def _spans(text: str, block: Sequence[_Line]) -> Iterator[tuple[int, int]]:
    """A block's lines with a short one after them, but not the wider data or checksums beside."""
    for line in block:
        if not (line.is_wider or line.data.islower()):
            yield line.start, line.end
    last = _LAST_LINE.match(text, block[-1].end)
    if last and len(block[-1].data) in _WIDTHS and not last[1].islower():
        yield last.span(1)


def _blocks(text: str) -> Iterator[list[_Line]]:
    """The long words of base64, grouped while each stands on the line after the one before."""
    block: list[_Line] = []
    for word in _LONG_WORD.finditer(text.encode("ascii", "replace").translate(_AS_X)):
        start, end = word.span()
        if text.endswith("sha384-", 0, start):  # in a lockfile or a page, and 64 characters long
            continue
        start = escape.end() if (escape := _ESCAPE.match(text, start)) else start
        if text[start] == "+" and end - start - 1 in _WIDTHS:  # added in a diff
            start += 1
        end += 2 if text.startswith("==", end) else text.startswith("=", end)
        line = _Line(start, end, text[start:end])
        if block and not _continues(text, block[-1], line):
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _continues(text: str, before: _Line, line: _Line) -> bool:
    if line.start - before.end > MAX_GAP or (line.is_wider and not before.is_wider):
        return False
    breaks = _LINE_BREAK.findall(gap := text[before.end : line.start])
    # In source code, a line may end with both an escaped and a real break.
    return bool(breaks) and len(set(breaks)) == len(breaks) and "-----" not in gap


def _is_like_a_key(text: str, block: Sequence[_Line]) -> bool:
    for width, group in groupby(block, key=lambda line: len(line.data)):
        lines = list(group)
        if width in _WIDTHS and len(lines) > 1 and any(_is_random(line.data) for line in lines):
            return True
    # One line of that width proves less: it can be a hash, or the last of wider lines.
    return not block[0].is_wider and any(
        len(line.data) in _WIDTHS
        and _LINE_END.match(text, line.end)
        and not _AS_A_VALUE.search(text, max(line.start - 3, 0), line.start)
        and _is_random(line.data)
        for line in block
    )


def _is_random(data: str) -> bool:
    """Unlike a hex checksum, a long name, a path or encoded text."""
    mixed = len(_UPPER.findall(data)) * 6 > len(data) and len(_LOWER.findall(data)) * 8 > len(data)
    return mixed and not data.isalpha() and not b64decode(data[:44]).isascii()


def _is_labelled_public(text: str, block: Sequence[_Line]) -> bool:
    """Whether it follows the header, or precedes the footer, of something that is no key."""
    start, end = block[0].start, block[-1].end
    before = _MARKER.findall(text, max(start - MAX_GAP, 0), start)[-1:]
    after = _MARKER.findall(text, end, end + MAX_GAP)[:1]
    labels = [label for side, label in before if side == "BEGIN"]
    labels += [label for side, label in after if side == "END"]
    return bool(labels) and not any("PRIVATE" in label or "SECRET" in label for label in labels)

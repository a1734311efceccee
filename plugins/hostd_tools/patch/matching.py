"""Finds a hunk's lines in a file, allowing for small differences in the model's copy of them.

Each comparison mode joins the file's lines into one string, once. A search is then a substring
search, which is linear even if all lines look alike.
"""

import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
    | dict.fromkeys(range(0x2018, 0x201C), "'")
    | dict.fromkeys(range(0x201C, 0x2020), '"')
    | dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000, 0xFEFF], " ")
)


def _plain(line: str) -> str:
    return (line if line.isascii() else line.translate(_PLAIN_PUNCTUATION)).strip()


class LineFinder:
    """Searches the lines of one file. They are given without line endings."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._views = [_View(lines, key) for key in (str, str.rstrip, str.strip, _plain)]

    def find(self, wanted: Sequence[str], start: int) -> int | None:
        """Return the first match from line `start` on, in the strictest mode that has one."""
        if not wanted:
            return start
        if start + len(wanted) <= len(self._lines):
            for view in self._views:
                if (found := view.find(wanted, start)) is not None:
                    return found
        return None

    def repeats(
        self, wanted: Sequence[str], found: int, stop: int, start: int | None = None
    ) -> Iterator[int]:
        """Yield the later matches that are as strict as the one at `found`, and end by `stop`."""
        view = next(v for v in self._views if v.find(wanted, found, found + len(wanted)) == found)
        index: int | None = found if start is None else start - 1
        while index is not None and (index := view.find(wanted, index + 1, stop)) is not None:
            yield index

    def nearest(self, wanted: Sequence[str]) -> int:
        """Return the line where `wanted` fits best, by common lines or else by common words."""
        offsets = {key: i for i, line in enumerate(wanted) if (key := _plain(line))}
        votes = Counter[int]()
        for index, key in enumerate(map(_plain, self._lines)):
            if key in offsets:
                votes[max(0, index - offsets[key])] += len(key)
        if not votes:
            words = set(re.findall(r"\w+", "\n".join(wanted)))
            for index, line in enumerate(self._lines):
                if shared := words.intersection(re.findall(r"\w+", line)):
                    votes[index] = sum(map(len, shared))
        return votes.most_common(1)[0][0] if votes else 0


class _View:
    """The file in one comparison mode. It is built lazily, since most patches need only one."""

    def __init__(self, lines: Sequence[str], key: Callable[[str], str]) -> None:
        self._lines = lines
        self._key = key

    @cached_property
    def _index(self) -> tuple[str, Sequence[int], frozenset[str]]:
        keys = list(map(self._key, self._lines))
        starts = array("q", accumulate((len(key) + 1 for key in keys), initial=0))
        return _joined(keys), starts, frozenset(keys)

    def find(self, wanted: Sequence[str], start: int, stop: int = -1) -> int | None:
        text, starts, present = self._index
        keys = list(map(self._key, wanted))
        # Without this, each loosely written hunk would scan the whole file in vain.
        if not present.issuperset(keys):
            return None
        found = text.find(_joined(keys), starts[start], starts[stop] + 1)
        return bisect_left(starts, found) if found >= 0 else None


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(["", *lines, ""])

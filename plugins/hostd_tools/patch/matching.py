"""Finding a hunk's lines in a file, though the model's copy of them may be a little off.

Each way of comparing joins the file's lines into one string, once, so that a search is a
substring search: linear even where every line looks like the next.
"""

import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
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


class Finder:
    """Searches the lines of one file, which come without their endings."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._views = [_View(lines, key) for key in (str, str.rstrip, str.strip, _plain)]

    def find(self, wanted: Sequence[str], start: int) -> int | None:
        """The first match from line `start` on, by the strictest comparison that has one."""
        if not wanted:
            return start
        if start + len(wanted) <= len(self._lines):
            for view in self._views:
                if (found := view.find(wanted, start)) is not None:
                    return found
        return None

    def nearest(self, wanted: Sequence[str]) -> int:
        """Where `wanted` fits best: by lines in common or, failing that, by words."""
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
    """The file under one way of comparing lines. Most patches need only the first."""

    def __init__(self, lines: Sequence[str], key: Callable[[str], str]) -> None:
        self._lines = lines
        self._key = key

    @cached_property
    def _index(self) -> tuple[str, Sequence[int], frozenset[str]]:
        keys = list(map(self._key, self._lines))
        starts = array("q", accumulate((len(key) + 1 for key in keys), initial=0))
        return _joined(keys), starts, frozenset(keys)

    def find(self, wanted: Sequence[str], start: int) -> int | None:
        text, starts, present = self._index
        keys = list(map(self._key, wanted))
        # Without this, each loosely written hunk would scan the whole file in vain.
        if not present.issuperset(keys):
            return None
        found = text.find(_joined(keys), starts[start])
        return bisect_left(starts, found) if found >= 0 else None


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(["", *lines, ""])

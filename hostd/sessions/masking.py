"""Replaces the values of secrets with their names, in whole texts and in streams. Pure."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from string import whitespace
from typing import Any

from pydantic_core import to_jsonable_python

from . import key_bodies, token_shapes

MIN_SECRET = 8
"""Characters. A shorter value would be found in ordinary text."""

_MIN_LINE = 20
_MIN_FRAGMENT = 4
_MASK = re.compile(r"\[masked:[^\[\]\s]+\]")
_KEY_MASK = "[masked:private_key]"
_CUT = re.compile(r"(\n\[\.\.\. [^\n]{1,5000} \.\.\.\]\n)")  # where a tool left output out


class _Values:
    """Finds any of many values in a text, in a time that does not grow with their number."""

    def __init__(self, values: Iterable[str]) -> None:
        self._sorted = sorted(values)
        self._all = frozenset(self._sorted)
        self._longest = max(map(len, self._sorted), default=0)
        self._lengths = {
            start: sorted({len(value) for value in group}, reverse=True)
            for start, group in groupby(self._sorted, key=lambda value: value[:MIN_SECRET])
        }
        starts = sorted({value[:_MIN_FRAGMENT] for value in self._sorted})
        self._start = re.compile(_tree(starts)) if starts else None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """The longest value at each place where one starts."""
        for start in self._starts(text, 0):
            for length in self._lengths.get(text[start : start + MIN_SECRET], ()):
                if text[start : start + length] in self._all:
                    yield start, min(start + length, len(text))
                    break

    def begun(self, text: str) -> tuple[int, str]:
        """The length of the longest end of `text` that may begin a longer value, and that value.

        Of the last word, only a value's first characters are compared. Otherwise a command could
        print guesses, and learn a secret character by character from what is masked or held back.
        """
        last = range(max(len(text) - _MIN_FRAGMENT + 1, 0), len(text))
        for start in (*self._starts(text, max(len(text) - self._longest, 0)), *last):
            end = text[start:]
            compared = end[: max(_MIN_FRAGMENT, *(end.rfind(space) + 1 for space in whitespace))]
            for index in range(bisect_left(self._sorted, compared), len(self._sorted)):
                if not (value := self._sorted[index]).startswith(compared):
                    break
                if len(value) > len(end):
                    return len(end), value
        return 0, ""

    def _starts(self, text: str, position: int) -> Iterator[int]:
        while self._start and (found := self._start.search(text, position)):
            yield found.start()
            position = found.start() + 1


class Mask:
    """Replaces known secrets, and tokens of well-known shapes, with `[masked:NAME]`.

    A mask is not masked again.
    """

    def __init__(self, secrets: Mapping[str, str], not_keys: frozenset[str] = frozenset()) -> None:
        """`secrets` maps each value to its name. `not_keys` are lines that only look like a key."""
        self._not_keys = not_keys
        self._masks = {
            form: _mask_named(name)
            for value, name in secrets.items()
            if len(value) >= MIN_SECRET
            for form in _forms(value)
        }
        self._ours = {*self._masks.values(), *map(_mask_named, token_shapes.NAMES)}
        self._values = _Values(self._masks)
        self.done: dict[str, str] = {}
        """Long texts that `long_texts.mask_ahead` has masked already."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"done": {}}

    @cached_property
    def _reversed(self) -> _Values:
        return _Values(form[::-1] for form in self._masks)

    def __call__(self, text: str, before: str = "") -> str:
        """`before` is the end of what a stream has passed on, which helps to recognise a key."""
        if len(text) < MIN_SECRET:
            return text
        if self.done and text in self.done:
            return self.done[text]
        parts, position = [], 0
        for start, stop, mask in self._spans(text, before):
            parts += [text[position:start], mask]
            position = stop
        text = "".join([*parts, text[position:]])
        if "\n[... " not in text:
            return text
        pieces = _CUT.split(text)
        for index in range(1, len(pieces), 2):
            pieces[index - 1] = self._without_beginning(pieces[index - 1])
            pieces[index + 1] = self._without_ending(pieces[index + 1])
        return "".join(pieces)

    def changes(self, texts: Iterable[str]) -> list[str | None]:
        """Each text masked, or None for one without secrets."""
        return [masked if (masked := self(text)) != text else None for text in texts]

    def knows_any_in(self, value: Any) -> bool:
        """Whether a JSON value holds a known secret. In random bytes a shape can be chance."""
        text = json.dumps(value, default=to_jsonable_python, ensure_ascii=False)
        return any(self._values.spans(text))

    def within(self, value: Any) -> Any:
        """A JSON value with each of its strings masked."""
        if isinstance(value, str):
            return self(value)
        if isinstance(value, Mapping):
            return {self.within(key): self.within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        return self.within(to_jsonable_python(value))  # a path, say, which is written as text

    def cut_off(self, text: str) -> str:
        """Mask a text that was interrupted, perhaps in the middle of a secret."""
        return self._without_beginning(self(text))

    def written_by(self, diff: str) -> str | None:
        """A mask that a unified diff would add to its files."""
        if "[masked:" not in diff:
            return None
        lines = diff.split("\n")
        added, removed = ("\n".join(row for row in lines if row[:1] == sign) for sign in "+-")
        ours = sorted(set(_MASK.findall(added)) & self._ours)
        return next((mask for mask in ours if added.count(mask) > removed.count(mask)), None)

    def settled(self, text: str, before: str = "") -> int:
        """How much of a stream's text can be masked now, whatever follows."""
        end = min(len(text) - self._values.begun(text)[0], token_shapes.possible_start(text))
        if before:
            end = min(end, max(token_shapes.possible_key_lines(before + text) - len(before), 0))
        if end == len(text):
            return end
        return next((start for start, stop, _ in self._spans(text) if start < end < stop), end)

    def _spans(self, text: str, before: str = "") -> list[tuple[int, int, str]]:
        """Where secrets are, in order. Those that overlap become one, so that no part shows."""
        found = [(at, to, self._masks[text[at:to]]) for at, to in self._values.spans(text)]
        found += ((at, to, _mask_named(name)) for at, to, name in token_shapes.tokens_in(text))
        for at, to in key_bodies.lines_in(joined := before + text):
            if to > len(before) and joined[at:to] not in self._not_keys:
                found.append((max(at - len(before), 0), to - len(before), _KEY_MASK))
        if found and "[masked:" in text:  # a secret may be a word of a name, such as "password"
            ours = self._ours
            blanked = _MASK.sub(lambda hit: "\0" * len(hit[0]) if hit[0] in ours else hit[0], text)
            found = [span for span in found if blanked[span[0] : span[1]].strip("\0")]
        spans: list[tuple[int, int, str]] = []
        for start, stop, mask in sorted(found, key=lambda span: span[0]):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(stop, spans[-1][1]), spans[-1][2]
            else:
                spans.append((start, stop, mask))
        return spans

    def _without_beginning(self, text: str) -> str:
        length, form = self._values.begun(text)
        if length < _MIN_FRAGMENT or any(map(text.endswith, self._ours)):
            return text
        return text[:-length] + self._masks[form]

    def _without_ending(self, text: str) -> str:
        length, form = self._reversed.begun(text[::-1])
        if length < _MIN_FRAGMENT or any(map(text.startswith, self._ours)):
            return text
        return self._masks[form[::-1]] + text[length:]


class MaskedStream:
    """Holds back the end of a chunk for as long as it may be the beginning of a secret.

    A tool's output `may_show_keys`. Then the lines of one are also found if they come in pieces.
    """

    def __init__(self, mask: Mask, *, may_show_keys: bool = False) -> None:
        self.mask = mask
        self._may_show_keys = may_show_keys
        self._held = self._before = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        settled = self.mask.settled(text, before := self._before)
        text, self._held = text[:settled], text[settled:]
        if self._may_show_keys:
            self._before = (before + text)[-key_bodies.MAX_GAP :]
        return self.mask(text, before)

    def finish(self) -> str:
        """The text that was held back, at the stream's end."""
        held, self._held = self._held, ""
        return self.mask(held, self._before)

    def abort(self) -> str:
        """As `finish`, for a stream that was interrupted."""
        held, self._held = self._held, ""
        return self.mask.cut_off(self.mask(held, self._before))


def _forms(value: str) -> Iterator[str]:
    """As it is, as JSON spells it, and line by line, since a key's line endings may be changed."""
    yield value
    yield json.dumps(value)[1:-1]
    yield json.dumps(value, ensure_ascii=False)[1:-1]
    for line in value.splitlines():
        if len(line := line.strip()) >= _MIN_LINE and not line.startswith("-----"):
            yield line


def _mask_named(name: str) -> str:
    return f"[masked:{re.sub(r'[^A-Za-z0-9_.:/@-]', '_', name)}]"


def _tree(words: Sequence[str]) -> str:
    """A pattern for sorted words of one length, which tries each character only once."""
    if not words[0]:
        return ""
    groups = groupby(words, key=lambda word: word[0])
    branches = (re.escape(first) + _tree([word[1:] for word in rest]) for first, rest in groups)
    return f"(?:{'|'.join(branches)})"

"""Replaces the values of secrets with their names, in whole texts and in streams. Pure."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

MIN_SECRET = 8
"""Characters. A shorter value would be found in ordinary text."""

_MIN_LINE = 20
_MIN_FRAGMENT = 4
_MASK = re.compile(r"\[masked:[^\[\]\s]+\]")
_CUT = re.compile(r"(\n\[\.\.\. [^\n]{1,5000} \.\.\.\]\n)")  # where a tool left output out


class Mask:
    """Replaces each known secret in a text with `[masked:NAME]`. A mask is not masked again."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` maps each value to its name."""
        self._masks = {
            form: f"[masked:{re.sub(r'[^A-Za-z0-9_.:/@-]', '_', name)}]"
            for value, name in secrets.items()
            if len(value) >= MIN_SECRET
            for form in _forms(value)
        }
        self._longest_first = sorted(self._masks, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        if not self._masks:
            return text
        pieces, position = [], 0
        for start, stop, mask in self._spans(text):
            pieces += [text[position:start], mask]
            position = stop
        text = "".join([*pieces, text[position:]])
        if "\n[... " not in text:
            return text
        pieces = _CUT.split(text)
        for index in range(1, len(pieces), 2):
            pieces[index - 1] = self._without_beginning(pieces[index - 1])
            pieces[index + 1] = self._without_ending(pieces[index + 1])
        return "".join(pieces)

    def within(self, value: Any) -> Any:
        """A JSON value with each of its strings masked."""
        if not self._masks:
            return value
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
        return self._without_beginning(self(text)) if self._masks else text

    def written_by(self, diff: str) -> str | None:
        """A mask that a unified diff would add to its files."""
        if "[masked:" not in diff:
            return None
        lines = diff.split("\n")
        added, removed = ("\n".join(row for row in lines if row[:1] == sign) for sign in "+-")
        ours = sorted(set(_MASK.findall(added)) & set(self._masks.values()))
        return next((mask for mask in ours if added.count(mask) > removed.count(mask)), None)

    def settled(self, text: str) -> int:
        """How much of a stream's text can be masked now, whatever follows."""
        end = len(text) - max((_overlap(text, form) for form in self._masks), default=0)
        return next((start for start, stop, _ in self._spans(text) if start < end < stop), end)

    def _spans(self, text: str) -> list[tuple[int, int, str]]:
        """Where secrets are, in order. Those that overlap become one, so that no part shows."""
        found = []
        for form in self._longest_first:
            start = text.find(form)
            while start >= 0:
                found.append((start, start + len(form), self._masks[form]))
                start = text.find(form, start + len(form))
        if found and "[masked:" in text:  # a secret may be a word of a name, such as "password"
            ours = set(self._masks.values())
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
        length, form = max((_overlap(text, form), form) for form in self._masks)
        return text[:-length] + self._masks[form] if length >= _MIN_FRAGMENT else text

    def _without_ending(self, text: str) -> str:
        start = text[: len(self._longest_first[0])][::-1]
        length, form = max((_overlap(start, form[::-1]), form) for form in self._masks)
        return self._masks[form] + text[length:] if length >= _MIN_FRAGMENT else text


class MaskedStream:
    """Holds back the end of a chunk for as long as it may be the beginning of a secret."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._held = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        settled = self.mask.settled(text)
        self._held = text[settled:]
        return self.mask(text[:settled])

    def finish(self) -> str:
        """The text that was held back, at the stream's end."""
        held, self._held = self._held, ""
        return self.mask(held)

    def abort(self) -> str:
        """As `finish`, for a stream that was interrupted."""
        held, self._held = self._held, ""
        return self.mask.cut_off(held)


def _forms(value: str) -> Iterator[str]:
    """As it is, as JSON spells it, and line by line, since a key's line endings may be changed."""
    yield value
    yield json.dumps(value)[1:-1]
    yield json.dumps(value, ensure_ascii=False)[1:-1]
    for line in value.splitlines():
        if len(line := line.strip()) >= _MIN_LINE and not line.startswith("-----"):
            yield line


def _overlap(text: str, secret: str) -> int:
    """The length of the longest end of `text` that begins `secret`, short of all of it."""
    start = text.find(secret[0], max(len(text) - len(secret) + 1, 0))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) - start if start >= 0 else 0

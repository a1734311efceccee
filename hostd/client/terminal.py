"""Makes text from models, tools and files safe to print.

A terminal obeys what it is sent: an escape code can hide a line, retitle the window or fill the
clipboard. So nothing reaches one except through `plain`, `visible` or `to_json`.
"""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

__all__ = ["fit", "one_line", "plain", "table", "to_json", "visible", "warn"]

# Controls other than tab and newline, marks that reorder text, and halves of surrogate pairs.
_UNSAFE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_ESCAPE_CODE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"


def plain(text: str) -> str:
    """The text without escape codes and control characters. Tabs and newlines stay."""
    return re.sub(f"{_ESCAPE_CODE}|{_UNSAFE}", "", text)


def visible(text: str) -> str:
    r"""The text with all that would not show spelled out, as in `\x1b`: for what gets approved."""
    return re.sub(
        r"[^\t\n -~]", lambda found: found[0] if found[0].isprintable() else _spell(found[0]), text
    )


def to_json(value: object, *, indent: int | None = None) -> str:
    """JSON that is exact and safe at once."""
    return escape_json(json.dumps(value, ensure_ascii=False, indent=indent))


def escape_json(text: str) -> str:
    """The same JSON, with the unsafe characters that its strings may hold written as escapes."""
    return re.sub(_UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    """Return text without control characters, and with all whitespace collapsed to one space."""
    return " ".join(plain(text).split())


def width(text: str) -> int:
    """How many cells of a terminal a plain line takes."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def fit(text: str, cells: int) -> str:
    """As much of a plain line as fits, with an ellipsis where it was cut."""
    used = end = 0
    for character in text:
        used += _cells(character)
        if used > cells:
            return f"{text[:end]}…"
        end += used < cells
    return text


def columns(stream: TextIO) -> int | None:
    """The width of the terminal behind a stream, or None if there is none."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except OSError:
        return None


def aligned(rows: Iterable[Sequence[object]], room: int | None = None) -> Iterator[str]:
    """Rows as lines with aligned columns. The last column is cut to the `room` left."""
    cells = [[one_line("" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(width, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    for *first, last in cells:
        start = "".join(c + " " * (w - width(c)) for c, w in zip(first, widths, strict=True))
        end = fit(last, max(room - sum(widths), 20)) if room else last
        yield (start + end).rstrip()


def table(rows: Iterable[Sequence[object]], stream: TextIO | None = None) -> None:
    """Print rows in aligned columns. On a terminal, the last column is cut to the room left."""
    stream = stream or sys.stdout
    for line in aligned(rows, columns(stream)):
        print(line, file=stream)


def warn(message: str) -> None:
    """Tell the user something on stderr, in the command's own voice."""
    print(f"hostd: {plain(message)}", file=sys.stderr, flush=True)


def _spell(character: str) -> str:
    return character.encode("unicode_escape").decode()


def _cells(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1

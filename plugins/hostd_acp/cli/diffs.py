"""A unified diff as the pairs of old and new text that ACP shows, one pair for each hunk."""

import re
from collections.abc import Iterator
from pathlib import Path

from acp import schema

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_ABSENT = "/dev/null"


def edits(diff: str, cwd: str) -> Iterator[schema.FileEditToolCallContent]:
    """Yield the old and new text of each hunk of a unified diff."""
    lines = iter(diff.split("\n"))
    old_name = new_name = _ABSENT
    for line in lines:
        if line.startswith("--- "):
            old_name = line[4:].removeprefix("a/")
        elif line.startswith("+++ "):
            new_name = line[4:].removeprefix("b/")
        elif span := _HUNK.match(line):
            old, new = _sides(lines, int(span[1] or 1), int(span[2] or 1))
            yield schema.FileEditToolCallContent(
                path=str(Path(cwd, old_name if new_name == _ABSENT else new_name)),
                old_text=None if old_name == _ABSENT else old,
                new_text=new,
            )


def _sides(lines: Iterator[str], old_count: int, new_count: int) -> tuple[str, str]:
    """Read a hunk's old and new text by line count, as a removed line can look like a header."""
    old: list[str] = []
    new: list[str] = []
    while (len(old) < old_count or len(new) < new_count) and (
        line := next(lines, None)
    ) is not None:
        if line[:1] in " -":
            old.append(f"{line[1:]}\n")
        if line[:1] in " +":
            new.append(f"{line[1:]}\n")
    return "".join(old), "".join(new)

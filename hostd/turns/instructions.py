"""Assembles what the model is told besides the history: the same text for as long as possible."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import webencodings

from runtime_bridge import Limits, repository_root
from runtime_bridge.kernel import MAX_TEXT_FILE

_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")


@cache
def prompt(name: str) -> str:
    return (Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip()


def project_notes(home: Path, cwd: Path, limits: Limits, max_bytes: int) -> list[str]:
    """AGENTS.md from the home, then from the repository's root down to `cwd`.

    Past `max_bytes` the most general ones are cut, since the nearest matter most.
    """
    if not (max_bytes := min(max_bytes, MAX_TEXT_FILE)):
        return []
    notes = []
    for path in reversed([*_notes_in([home]), *filter(limits.can_read, _notes_in(_down_to(cwd)))]):
        try:
            with path.open("rb") as file:
                data = file.read(max_bytes + 1)
        except OSError as error:
            notes.append(f"# Instructions from {path}\n\n[Cannot be read: {error.strerror}.]")
            continue
        text = re.sub(r"\r\n?", "\n", webencodings.decode(data[:max_bytes], "utf-8")[0]).strip()
        if len(data) > max_bytes:
            text += "\n\n[Cut off here. Read the file for the rest.]"
        max_bytes = max(max_bytes - len(data), 0)
        if text:
            notes.append(f"# Instructions from {path}\n\n{text}")
    return notes[::-1]


def _down_to(cwd: Path) -> list[Path]:
    depth = len(cwd.parts) - len(repository_root(cwd).parts)
    return [*reversed(cwd.parents[:depth]), cwd]


def _notes_in(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        spellings = (spelling for name in _NAMES for spelling in (name, name.lower()))
        there = (folder / name for name in spellings if os.access(f"{folder}/{name}", os.F_OK))
        if found := next(filter(Path.is_file, there), None):
            yield found

"""Finds and reads AGENTS.md files: those above the working folder, and those where calls work."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import webencodings

from runtime_bridge import Effects, Limits, Message, Text, is_within, repository_root
from runtime_bridge.kernel import MAX_TEXT_FILE

from ..gate.call_environment import CallEnvironment
from ..paths import exists, joined, resolved
from ..policy import harmless, shell

SOURCE = "hostd/project-notes"

_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")
_DEPENDENCIES = frozenset({"node_modules", "site-packages", ".git"})  # not the user's words
_MAX_PATHS = 100
_SMALL_WINDOW_BYTES = 1_000
_SCOPE = "[From hostd: these project instructions apply to the files in {folder}.]"


def project_notes(home: Path, cwd: Path, limits: Limits, max_bytes: int) -> list[str]:
    """AGENTS.md from the home, then from the repository's root down to `cwd`.

    Past `max_bytes` the most general ones are cut, since the nearest matter most.
    """
    paths = [*_notes_in([home]), *filter(limits.can_read, _notes_in(_down_to(cwd)))]
    return _read(paths, max_bytes)


def nested_notes(env: CallEnvironment, effects: Effects, *, compact: bool) -> Iterator[Message]:
    """A message for each other AGENTS.md above the paths of a call, unless the model has it."""
    max_bytes = env.config.project_doc_max_bytes
    if compact:
        max_bytes = min(max_bytes, _SMALL_WINDOW_BYTES)
    known = _down_to(env.cwd)
    root = known[0]
    folders = {
        folder: None
        for path in _paths_of(effects, env.cwd)[:_MAX_PATHS]
        if is_within(path, [root]) and path not in known
        for folder in (*reversed(path.parents[: len(path.parts) - len(root.parts)]), path)
        if folder not in known and _DEPENDENCIES.isdisjoint(folder.parts[len(root.parts) :])
    }
    for path in filter(env.limits.can_read, _notes_in(list(folders))):
        for note in _read([path], max_bytes):
            text = env.mask(f"{_SCOPE.format(folder=path.parent)}\n\n{note}")
            message = Message("user", (Text(text),), source=SOURCE)
            if message not in env.session.surface.items:
                yield message


def _paths_of(effects: Effects, cwd: Path) -> list[Path]:
    """Where a call worked. For a command, that is its folder and any words that name a path."""
    cwd, command = effects.cwd or cwd, effects.command
    paths = [*effects.reads, *effects.writes, cwd]
    if command and sum(map(len, command)) <= harmless.MAX_LINE and shell.is_quick(command):
        line = shell.read(command)
        words = dict.fromkeys([*line.redirects, *(w for c in line.commands for w in c.words)])
        named = (cwd / word for word in words if word)
        paths += map(resolved, filter(exists, named))
    return paths


def _read(paths: Sequence[Path], max_bytes: int) -> list[str]:
    if not (max_bytes := min(max_bytes, MAX_TEXT_FILE)):
        return []
    notes = []
    for path in reversed(paths):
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
        paths = filter(exists, (joined(folder, spelling) for spelling in spellings))
        if found := next(filter(os.path.isfile, paths), None):
            yield found

"""Why an action that leaves the sandbox may not be what it looks like, to a rule or a person."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runtime_bridge import Effects

from ..policy import shell
from ..policy.patterns import path_of
from .call_environment import PolicyContext

_OUTSIDE = "It would run outside the sandbox,"
_OPTION = re.compile(r"^(--[\w-]+=|-\w=?)?(file://)?")  # what may stand before a path in one word
# A command line need not name these to run them: its shell, and what git and gh look for.
_IMPLIED = re.compile(r"(ba|z|da)?sh|env|git|git-(remote|credential)-.*|git-lfs|ssh|gpg")


def about_paths(effects: Effects, context: PolicyContext) -> Iterator[str]:
    guarded = (*context.limits.read_only, *context.limits.unreadable)
    for path in effects.writes:
        if any(map(path.is_relative_to, guarded)) or not context.limits.can_read(path):
            yield f"It writes to {path}, which the sandbox guards."


def about_command(effects: Effects, context: PolicyContext) -> Iterator[str]:
    if effects.command is None:
        return
    cwd = effects.cwd or context.project
    for folder in (cwd, *cwd.parents):
        if folder == context.project or not context.limits.can_write(folder):
            break
        if _is_repository(folder):
            yield f"{_OUTSIDE} with the git hooks and config of {folder}."
    named = {words[0] for words in shell.read(effects.command).possible if words}
    for name in _planted_programs(named, cwd, context):
        yield f"{_OUTSIDE} with a {name} that the agent can write."


def about_arguments(effects: Effects, context: PolicyContext) -> Iterator[str]:
    """The risks in the arguments of a command that a saved prefix allows, which nobody saw."""
    cwd, own = effects.cwd or context.project, (context.project, context.project / ".git")
    commands = shell.read(effects.command or ()).commands
    for word in (word for command in commands for word in command.words[1:]):
        if word is None:
            yield f"{_OUTSIDE} on files that a wildcard picks."
            continue
        value = _OPTION.sub("", word)
        for path in {path_of(cwd, value), path_of(cwd, f"{value}.git")}:
            if not context.limits.can_read(path):
                yield f"{_OUTSIDE} and names {path}, which is hidden in it."
            elif path not in own and _is_repository(path) and context.limits.can_write(path):
                yield f"{_OUTSIDE} with the git hooks of {path}."


def _planted_programs(named: set[str | None], cwd: Path, context: PolicyContext) -> Iterator[str]:
    """Those on PATH where the agent can write, which hide another or would run unnamed."""
    folders = [path_of(cwd, folder) for folder in os.get_exec_path(context.env)]
    protected = [folder for folder in folders if not context.limits.can_write(folder)]
    for place, folder in enumerate(folders):
        with suppress(OSError):
            for name in () if folder in protected else sorted(os.listdir(folder)):  # noqa: PTH208
                implied = bool(_IMPLIED.fullmatch(name))
                if (implied or name in named) and _is_program(folder / name):
                    others = [each for each in protected if _is_program(each / name)]
                    if folders.index(others[0]) > place if others else implied:
                        yield name


def _is_program(file: Path) -> bool:
    return os.access(file, os.X_OK) and not os.path.isdir(file)  # noqa: PTH112


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git") or os.path.lexists(folder / "HEAD")

"""Shows a sandboxed hook the user's scripts that it names. The sandbox hides the dotfiles."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from runtime_bridge import Limits, RuntimeBridge

from .tripwire import steps

SHELL = shutil.which("bash", path=os.defpath) or "/bin/sh"

_SUFFIXES = (".sh", ".bash", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl", ".jq", ".awk")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s;&|()<>`="'])+""")


def with_own_scripts(
    owner: RuntimeBridge,
    argv: Sequence[str],
    limits: Limits,
    env: Mapping[str, str],
    agents_folders: Sequence[Path],
) -> tuple[list[str], Limits]:
    """Return a command and limits with which it can read its scripts.

    Nothing opens a folder such as hostd's home, so a script there runs from a copy.
    """
    argv, copies = list(argv), {}
    for word, script in _scripts_in(argv, env):
        if any(_is_agents(Path(step), limits, agents_folders) for step in steps(str(script))):
            continue  # it could be a link to a secret
        limits = replace(limits, readable=(*limits.readable, script.resolve()))
        if not limits.can_read(script):
            folder = Path(tempfile.mkdtemp(prefix="hostd-hook-")).resolve()
            owner.defer(partial(shutil.rmtree, folder, ignore_errors=True))
            copies[word] = str(shutil.copy(script, folder))
            limits = replace(limits, readable=(*limits.readable, folder))
    return [
        copies.get(each) or _WORD.sub(lambda word: copies.get(word[0], word[0]), each)
        for each in argv
    ], limits


def _is_agents(path: Path, limits: Limits, agents_folders: Sequence[Path]) -> bool:
    hidden = any(
        path.is_relative_to(each) for each in limits.unreadable if each not in agents_folders
    )
    return not hidden and any(folder in path.parents for folder in agents_folders)


def _scripts_in(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Yield each word that names a script by its absolute path, with that path."""
    for word in dict.fromkeys([*argv, *_WORD.findall(" ".join(argv))]):
        text = re.sub(r"^~(?=/)", "$HOME", word).replace('"', "").replace("'", "")
        path = Path(_VARIABLE.sub(lambda name: env.get(name[1], ""), text))
        is_file = path.is_absolute() and os.path.isfile(path)  # noqa: PTH113 (which never raises)
        if is_file and word != SHELL and (path.suffix in _SUFFIXES or os.access(path, os.X_OK)):
            yield word, path

"""Finds the code that a server's command runs, to tell whether an agent can edit it."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from .entry import ServerEntry
from .python_installs import editable_installs

_NPM = ("npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx")
_PYPI = ("uv", "uvx", "pipx", "poetry", "pdm", "hatch")
_SHELLS = ("sh", "bash", "zsh", "dash", "fish", "env")
# These take code or settings from the folder that they start in.
_LAUNCHERS = (
    *(*_NPM, *_PYPI, *_SHELLS, "deno", "tsx", "cargo", "go", "dotnet", "bundle", "mix"),
    *("mvn", "gradle", "make", "just", "mise", "nix", "direnv"),
)
_INTERPRETER = re.compile(r"(python|node|ruby|perl|php)[\d.]*")
_LOADS_FROM_THE_FOLDER = ("-m", "-c", "-e", "-r", "--import", "--require")
_FOLDER_OPTIONS = ("--directory", "--project", "--prefix", "--from", "--cwd", "--dir", "-C")
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "CLASSPATH")
_SCRIPT = re.compile(r"[^@]*\.(py|[cm]?[jt]s|sh|rb|pl|php|jar|dll)")


def code_paths(entry: ServerEntry, cwd: Path | None) -> list[Path]:
    """The files and folders that a command may load code from. `cwd` is None for the home."""
    folder = cwd or Path.home()
    paths = [folder / os.path.expanduser(word) for word in _named(entry, folder)]  # noqa: PTH111
    paths += [code for path in paths for code in editable_installs(path, entry.env.get("PATH"))]
    program = Path(entry.command or "").name
    by_option = _INTERPRETER.fullmatch(program) and set(entry.args) & set(_LOADS_FROM_THE_FOLDER)
    if cwd and (program in _LAUNCHERS or by_option):
        paths.append(cwd)
    # An agent can replace a link as well as what it points to.
    return [Path(form(path)) for path in paths for form in (os.path.normpath, os.path.realpath)]


def registry_hosts(entry: ServerEntry) -> list[str]:
    """The hosts from which the command downloads its packages."""
    program = Path(entry.command or "").name
    if program in _NPM:
        return ["registry.npmjs.org"]
    return ["pypi.org", "files.pythonhosted.org"] if program in _PYPI else []


def _named(entry: ServerEntry, folder: Path) -> Iterator[str]:
    command = entry.command or ""
    program = Path(command).name
    if "/" in command:
        yield command
    elif found := shutil.which(command, path=entry.env.get("PATH")):
        yield found
    separator = r"""[\s;&|"'=]+""" if program in _SHELLS else "="
    words = [part for word in entry.args for part in re.split(separator, word) if part]
    runs_folders = program in _LAUNCHERS or _INTERPRETER.fullmatch(program)
    first = next((word for word in words if not word.startswith("-")), None)
    for before, word in itertools.pairwise(["", *words]):
        path = folder / os.path.expanduser(word)  # noqa: PTH111 (pathlib raises on a bad name)
        is_code = before in (*_FOLDER_OPTIONS, "cd") or (runs_folders and word == first)
        if _SCRIPT.fullmatch(word) or (os.path.exists if is_code else os.path.isfile)(path):
            yield word
        elif program in _SHELLS and (found := shutil.which(word, path=entry.env.get("PATH"))):
            yield found
    for name in _SEARCH_PATHS:
        yield from filter(None, entry.env.get(name, "").split(os.pathsep))

"""The plugins' own environments, in the home's `packages` folder.

An environment never changes once it is built. A small JSON record names the current one, so an
upgrade is one step, and a generation that still runs keeps its files.

    packages/plugins/NAME.json     an installed plugin
    packages/scripts/HASH.json     a file or project that is loaded by path, and has dependencies
    packages/environments/ID/      a virtual environment, which also sees hostd's packages
    packages/links/HASH/           makes a plugin that is loaded by path importable
"""

import fcntl
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from runtime_bridge import write_atomically
from runtime_bridge.kernel import Code, invalid, parse_toml

_SCRIPT_START = re.compile(r"^# /// script[ \t]*$", re.MULTILINE)
_SCRIPT_BLOCK = re.compile(r"\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)


class Environment(BaseModel, frozen=True):
    """One built environment. Paths in it are relative to `packages`, so that a home can move."""

    folder: Path
    path: tuple[Path, ...]
    """What it adds to `sys.path`."""
    python: str = f"{sys.version_info.major}.{sys.version_info.minor}"


class InstalledPlugin(BaseModel, frozen=True):
    """The record of a plugin that `hostd plugin install` has installed."""

    package: str
    root: Path
    module: str
    entry: str
    environment: Environment


class Script(BaseModel, frozen=True):
    """The record of a file's inline dependencies."""

    requirements: list[str]
    environment: Environment


class Packages:
    """Reads and writes the records in one home."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environments = folder / "environments"

    def plugins(self) -> dict[str, InstalledPlugin]:
        """Return the installed plugins, by name."""
        found = {}
        for file in self.folder.glob("plugins/*.json"):
            with suppress(OSError, ValidationError):  # installing it again replaces the record
                found[file.stem] = InstalledPlugin.model_validate_json(file.read_bytes())
        return found

    def replace(self, packages: set[str], plugins: dict[str, InstalledPlugin]) -> None:
        """Make `plugins` the only ones that these packages offer."""
        for name, plugin in plugins.items():
            write_atomically(self.folder / f"plugins/{name}.json", plugin.model_dump_json())
        for name, plugin in self.plugins().items():
            if plugin.package in packages and name not in plugins:
                (self.folder / f"plugins/{name}.json").unlink()

    def borrow(self, name: str, other: "Packages") -> None:
        """Offer a plugin here too, if another home has installed it."""
        if plugin := other.plugins().get(name):
            self.environments.mkdir(parents=True, exist_ok=True)
            folder = plugin.environment.folder
            (self.folder / folder).symlink_to(other.folder / folder)
            self.replace(set(), {name: plugin})

    def environment_of(self, file: Path, requirements: list[str]) -> Environment | None:
        """Return a file's environment, if one was built for these requirements and this Python."""
        with suppress(OSError, ValidationError):
            script = Script.model_validate_json(self._script_record(file).read_bytes())
            built = script.environment
            current = built == Environment(folder=built.folder, path=built.path)
            if (
                current
                and script.requirements == requirements
                and (self.folder / built.folder).exists()
            ):
                return built
        return None

    def record_script(self, file: Path, script: Script) -> None:
        """Name a file's environment."""
        write_atomically(self._script_record(file), script.model_dump_json())

    def link(self, code: Code) -> Path:
        """Return a folder from which the code, and none of its neighbours, can be imported.

        A process that `multiprocessing` spawns finds the plugin's functions there.
        """
        folder = self.folder / "links" / _digest(code.root)
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / f"{code.module}{'' if code.root.is_dir() else '.py'}").symlink_to(code.root)
        return folder

    def remove_unused(self) -> None:
        """Delete each environment that no record names and that no process is `using`."""
        for folder in self.environments.glob("*"):
            with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                records = [*self.folder.glob("plugins/*.json"), *self.folder.glob("scripts/*.json")]
                if not any(folder.name in record.read_text() for record in records):
                    shutil.rmtree(folder)

    def using(self, folder: Path) -> AbstractContextManager[None]:
        """Keep an environment from being deleted, for the length of a `with` block."""
        return _locked(self.folder / folder, fcntl.LOCK_SH)

    def _script_record(self, file: Path) -> Path:
        return self.folder / f"scripts/{_digest(file)}.json"


def inline_requirements(file: Path) -> list[str]:
    """Return the dependencies that a file declares in a `# /// script` block (PEP 723)."""
    try:
        text = file.read_text("utf-8-sig", "replace")
    except (OSError, ValueError):  # it is a package, or its import will say what is wrong
        return []
    if not (start := _SCRIPT_START.search(text)):
        return []
    if not (block := _SCRIPT_BLOCK.match(text, start.end())):
        line = text.count("\n", 0, start.start()) + 1
        raise invalid(file, f"the block at line {line} must be comments that end with `# ///`")
    above = "\n" * text.count("\n", 0, block.start(1))  # so that an error has the file's line
    table = parse_toml(above + re.sub(r"(?m)^# ?", "", block[1]), file)
    requirements = table.get("dependencies", [])
    if not (isinstance(requirements, list) and all(isinstance(r, str) for r in requirements)):
        raise invalid(file, '`dependencies` must be a list of strings, such as ["tabulate"]')
    return requirements


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]

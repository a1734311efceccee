"""Where a plugin's code comes from: an entry point, a package of its own, or a path."""

import importlib
import importlib.metadata
import importlib.util
import itertools
import os
import site
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from runtime_bridge import HostError, NotFound, read_text
from runtime_bridge.kernel import Code, parse_toml

from .environments import InstalledPlugin, inline_requirements

GROUP = "hostd"


@dataclass(frozen=True, slots=True)
class EntryPointSource:
    """A plugin in hostd's own environment: a built-in one, or one that was installed beside it."""

    entry_point: importlib.metadata.EntryPoint
    distribution: str
    installation: int
    """A value that changes whenever its package is installed again."""

    def __str__(self) -> str:
        return self.entry_point.value

    @property
    def root(self) -> Path:
        """Its file, or its package's folder."""
        return _root(Path(self._spec().origin or ""))

    def code(self) -> Code:
        """Return where its code is, without importing it."""
        entry = f"{self.entry_point.module}:{self.entry_point.attr or ''}"
        return Code(self.root, self._spec().name, entry)

    def _spec(self) -> ModuleSpec:
        """That of the outermost package with code: a namespace above it is shared with others."""
        for name in itertools.accumulate(self.entry_point.module.split("."), "{}.{}".format):
            if (spec := _find(name)) is None:
                break
            if spec.origin:
                return spec
        raise NotFound(f"there is no module {self.entry_point.module}. Install its package again.")


@dataclass(frozen=True, slots=True)
class PackageSource:
    """A plugin that was installed into an environment of its own, below `folder`."""

    folder: Path
    installation: InstalledPlugin

    def __str__(self) -> str:
        return self.installation.entry.rstrip(":")

    @property
    def distribution(self) -> str:
        """The name of its package."""
        return self.installation.package

    @property
    def root(self) -> Path:
        """Its file, or its package's folder."""
        return self.folder / self.installation.root

    def code(self) -> Code:
        """Return where its code is."""
        return Code(self.root, self.installation.module, self.installation.entry)


@dataclass(frozen=True, slots=True)
class PathSource:
    """A plugin in a file or folder."""

    path: Path

    @classmethod
    def at(cls, path: Path) -> "PathSource":
        """A .py file, a package, or a project whose pyproject.toml names a plugin."""
        root = _root(path if "\0" in str(path) else Path(os.path.realpath(path)))
        for candidate in (root, *_declared_in(root / "pyproject.toml")):
            if _is_code(candidate):
                return cls(candidate)
        raise NotFound(
            f"There is no plugin at {root}. Give a .py file, a folder with an __init__.py, or a"
            f" project with an entry point in the group {GROUP!r}."
        )

    def __str__(self) -> str:
        return str(self.path)

    @property
    def root(self) -> Path:
        return self.path

    def requirements(self) -> list[str]:
        """Return what the file or its project declares, unless hostd's own packages satisfy it."""
        declared = inline_requirements(self.root)
        for pyproject in (folder / "pyproject.toml" for folder in self.root.parents[:2]):
            with suppress(HostError):  # it need not be this plugin's
                if self.root in _declared_in(pyproject):
                    project = parse_toml(read_text(pyproject), pyproject)["project"]
                    declared += project.get("dependencies", [])
        return [] if all(map(_is_satisfied, declared)) else declared

    def code(self) -> Code:
        """A package keeps its name, for its absolute imports, unless that shadows a library."""
        stem = self.root.stem
        if self.root.is_dir() and self.root.name.isidentifier():
            other = _find(stem)
            if (
                other is None
                or other.origin in (None, str(self.root / "__init__.py"))
                or any(source.entry_point.module == stem for source in installed().values())
            ):
                return Code(self.root, stem)
        names = (f"hostd_plugin_{stem.replace('.', '_')}_{n}" for n in itertools.count())
        return Code(self.root, next(name for name in names if name not in sys.modules))


@dataclass(frozen=True, slots=True)
class MissingSource:
    """A plugin that config.toml names, and whose package has gone."""

    distribution: str

    def __str__(self) -> str:
        return "not installed"

    @property
    def root(self) -> Path:
        raise NotFound("it is not installed, and config.toml names no path for it.")

    def code(self) -> Code:
        return Code(self.root, self.distribution)


InstalledSource = EntryPointSource | PackageSource
Source = InstalledSource | PathSource | MissingSource


def is_built_in(source: Source) -> bool:
    """Return whether the plugin is part of hostd."""
    return isinstance(source, EntryPointSource) and source.distribution == "hostd"


def installed() -> dict[str, EntryPointSource]:
    """The entry points that pluggy would load, read afresh and not yet imported."""
    importlib.invalidate_caches()
    found = importlib.metadata.entry_points(group=GROUP)
    packages = {each.dist for each in found}  # reading one is slow, and many plugins share one
    read = {of: (of.name, hash(of.read_text("RECORD"))) if of else ("", 0) for of in packages}
    return {each.name: EntryPointSource(each, *read[each.dist]) for each in found}


def follow_path_files(since: float) -> None:
    """An editable install is a .pth file, which Python by itself reads only as it starts."""
    for folder in filter(None, list(sys.path)):
        for file in Path(folder).glob("*.pth"):
            with suppress(OSError):
                if file.stat().st_ctime >= since:
                    site.addpackage(folder, file.name, None)


def _is_satisfied(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import

    try:
        wanted = Requirement(text)
        if wanted.name == "hostd" or (wanted.marker and not wanted.marker.evaluate()):
            return True
        version = importlib.metadata.version(wanted.name)
    except (InvalidRequirement, importlib.metadata.PackageNotFoundError):
        return False  # the installer says what is wrong with it
    plain = not (wanted.extras or wanted.url)
    return plain and wanted.specifier.contains(version, prereleases=True)


def _find(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _root(file: Path) -> Path:
    return file.parent if file.name == "__init__.py" else file


def _is_code(path: Path) -> bool:
    return os.path.isfile(path if path.suffix == ".py" else path / "__init__.py")  # noqa: PTH113


def _declared_in(pyproject: Path) -> list[Path]:
    if not os.path.isfile(pyproject):  # noqa: PTH113
        return []
    project = parse_toml(read_text(pyproject), pyproject).get("project", {})
    try:
        modules = project.get("entry-points", {}).get(GROUP, {}).values()
    except AttributeError:  # one of them is no table
        return []
    return [
        pyproject.parent / folder / f"{module}{suffix}"
        for module, folder, suffix in itertools.product(modules, ("", "src"), ("", ".py"))
    ]

"""Where a plugin's code comes from, and how to import it so that the newest text is what runs."""

import importlib
import importlib.metadata
import importlib.util
import itertools
import linecache
import sys
from dataclasses import dataclass
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

from runtime_bridge import NotFound

GROUP = "hostd"


@dataclass(frozen=True, slots=True)
class Code:
    """One import of a plugin."""

    namespace: object
    root: Path
    """Its file, or its package's folder."""
    modules: "_Modules"


@dataclass(frozen=True, slots=True)
class EntryPointSource:
    entry_point: importlib.metadata.EntryPoint

    def __str__(self) -> str:
        return self.entry_point.value

    def load(self, *, fresh: bool) -> Code:
        """Unless `fresh`, an ordinary import will do, with its cached bytecode."""
        package = self.entry_point.module.partition(".")[0]
        modules = _Modules(package)
        if fresh:
            importlib.invalidate_caches()
            spec = machinery.PathFinder.find_spec(package) or importlib.util.find_spec(package)
            if spec and spec.origin:
                modules.import_afresh(Path(spec.origin))
        namespace = self.entry_point.load()
        file = sys.modules[package].__file__ or sys.modules[self.entry_point.module].__file__
        return Code(namespace, _root(Path(file or "")), modules)


@dataclass(frozen=True, slots=True)
class PathSource:
    path: Path

    @classmethod
    def at(cls, path: str | Path) -> "PathSource":
        resolved = _root(Path(path).expanduser().resolve())
        is_file = resolved.is_file() and resolved.suffix == ".py"
        if not (is_file or (resolved / "__init__.py").is_file()):
            raise NotFound(f"{resolved} is neither a .py file nor a folder with an __init__.py.")
        return cls(resolved)

    def __str__(self) -> str:
        return str(self.path)

    def load(self, *, fresh: bool) -> Code:
        file = self.path / "__init__.py" if self.path.is_dir() else self.path
        modules = _Modules(self._module_name(file))
        return Code(modules.import_afresh(file), self.path, modules)

    def _module_name(self, file: Path) -> str:
        """A package keeps its name, for its absolute imports, unless that would shadow another."""
        stem = self.path.stem
        if self.path.is_dir() and stem.isidentifier():
            other = importlib.util.find_spec(stem)
            if other is None or other.origin in (None, str(file)):
                return stem
        names = (f"hostd_plugin_{stem.replace('.', '_')}_{n}" for n in itertools.count())
        return next(name for name in names if name not in sys.modules)


Source = EntryPointSource | PathSource


def installed() -> dict[str, EntryPointSource]:
    """The entry points that pluggy would load, read afresh and not yet imported."""
    importlib.invalidate_caches()
    found = importlib.metadata.entry_points(group=GROUP)
    return {entry_point.name: EntryPointSource(entry_point) for entry_point in found}


def _root(file: Path) -> Path:
    return file.parent if file.name == "__init__.py" else file


class _FromSource(machinery.SourceFileLoader):
    """Ignores bytecode, which misses an edit of the same size within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        linecache.cache.pop(self.path, None)
        return self.source_to_code(self.get_data(self.path), self.path)


class _Modules:
    """One import's entries in `sys.modules`, and those that it displaced."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._top: ModuleType | None = None
        self._displaced: dict[str, ModuleType] = {}

    def import_afresh(self, file: Path) -> ModuleType:
        for folder in (init.parent for init in _root(file).rglob("__init__.py")):
            sys.path_importer_cache[str(folder)] = machinery.FileFinder(
                str(folder),
                (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
                (_FromSource, machinery.SOURCE_SUFFIXES),
            )
        loader = _FromSource(self._name, str(file))
        spec = importlib.util.spec_from_file_location(self._name, file, loader=loader)
        assert spec
        self._displaced = self._take_out()
        self._top = sys.modules[self._name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(self._top)
        except BaseException:
            self.roll_back()
            raise
        return self._top

    def commit(self) -> None:
        self._displaced = {}

    def roll_back(self) -> None:
        """Give the name back to the code that goes on serving."""
        self.forget()
        sys.modules.update(self._displaced)
        self._displaced = {}

    def forget(self) -> None:
        if self._top and sys.modules.get(self._name) is self._top:
            self._take_out()
        self._top = None

    def _take_out(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] == self._name]
        return {name: sys.modules.pop(name) for name in names}

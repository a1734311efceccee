"""Imports a plugin so that its newest text runs, and takes it out of `sys.modules` again."""

import importlib.util
import linecache
import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any


def python_files(root: Path) -> Iterator[Path]:
    """The code of a plugin that is one file, or a package."""
    if root.is_file():
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name.isidentifier()]
        code = (name for name in names if name.endswith(".py") and not name.startswith("."))
        yield from (Path(folder, name) for name in code)


class Modules:
    """One import's entries in `sys.modules`, and those that it displaced."""

    def __init__(self, name: str, texts: dict[str, bytes] | None = None) -> None:
        self.fresh = False
        self.texts = texts or {}
        """The source of each file that was imported afresh. Given ones stand in for the files."""
        self._name = name
        self._top: ModuleType | None = None
        self._displaced: dict[str, ModuleType] = {}

    def import_as_usual(self) -> None:
        """With cached bytecode. What somebody else has imported already stays theirs."""
        if self._name not in sys.modules:
            self._top = importlib.import_module(self._name)

    def import_afresh(self, root: Path) -> ModuleType:
        file = root
        if root.is_dir():
            file = root / "__init__.py"
            for folder in {str(code.parent) for code in python_files(root)}:
                sys.path_importer_cache[folder] = _finder(folder, self.texts)
        loader = _FromSource(self._name, str(file), self.texts)
        spec = importlib.util.spec_from_file_location(self._name, file, loader=loader)
        assert spec
        module = importlib.util.module_from_spec(spec)
        self.fresh, self._displaced = True, self._take_out()
        self._top = module
        self._put_in({self._name: module})
        loader.exec_module(module)
        return module

    def succeed(self, old: "Modules") -> None:
        """`old` will never serve again, so it need not be put back."""
        if old._top and self._displaced.get(self._name) is old._top:
            self._displaced, old._displaced = old._displaced, {}

    def forget(self) -> None:
        """Give the name back to whatever had it before."""
        if self._top and sys.modules.get(self._name) is self._top:
            self._take_out()
            self._put_in(self._displaced)
        self._top, self._displaced = None, {}

    def _put_in(self, modules: dict[str, ModuleType]) -> None:
        sys.modules.update(modules)
        parent, _, attribute = self._name.rpartition(".")
        if namespace := sys.modules.get(parent):  # it refers to its members too
            vars(namespace).pop(attribute, None)
            if self._name in modules:
                setattr(namespace, attribute, modules[self._name])

    def _take_out(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if f"{name}.".startswith(f"{self._name}.")]
        return {name: sys.modules.pop(name) for name in names}


class _FromSource(machinery.SourceFileLoader):
    """Ignores bytecode, which misses an edit of the same size within the same second."""

    def __init__(self, fullname: str, path: str, texts: dict[str, bytes]) -> None:
        super().__init__(fullname, path)
        self.texts = texts

    def get_code(self, fullname: str) -> CodeType:
        linecache.cache.pop(self.path, None)
        if self.path not in self.texts:
            self.texts[self.path] = self.get_data(self.path)
        return self.source_to_code(self.texts[self.path], self.path)


def _finder(folder: str, texts: dict[str, bytes]) -> machinery.FileFinder:
    from_source: Any = partial(_FromSource, texts=texts)
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (from_source, machinery.SOURCE_SUFFIXES),
    )

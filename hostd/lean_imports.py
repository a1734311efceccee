"""Ways to import a library without the parts of it that the daemon never runs.

Such parts would take a third of the daemon's start, and 9 MiB. A plugin that imports what was left
out still gets it.
"""

import gc
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def without_init(package: str) -> Iterator[None]:
    """Within the block, importing a module of `package` does not run the package's `__init__`."""
    spec = importlib.util.find_spec(package)
    with _standing_in({package: importlib.util.module_from_spec(spec) if spec else None}):
        yield


@contextmanager
def without(*packages: str) -> Iterator[None]:
    """Within the block, a library that looks for these optional packages does not find them."""
    with _standing_in(dict.fromkeys(packages)):
        yield


@contextmanager
def for_good() -> Iterator[None]:
    """What exists by the block's end stays, so the garbage collector never has to look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _standing_in(modules: Mapping[str, ModuleType | None]) -> Iterator[None]:
    absent = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(absent)  # type: ignore[arg-type]  # None makes an import fail
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]

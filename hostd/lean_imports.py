"""Ways to import a library without the parts of it that the daemon never runs.

Such parts would take a third of the daemon's start, and 9 MiB. A plugin that imports what was left
out still gets it.
"""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_init(package: str) -> Iterator[None]:
    """Within the block, importing a module of `package` does not run the package's `__init__`.

    That relies on the package's layout, so pin its version. The block gets private copies: a later
    import starts afresh.
    """
    if package in sys.modules or not (spec := importlib.util.find_spec(package)):
        yield
        return
    sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        _forget(package)


def import_without(package: str, optional: str) -> None:
    """Import `package` as if `optional` were not installed, or as usual if it insists."""
    if optional not in sys.modules:
        sys.modules[optional] = None  # type: ignore[assignment]  # None makes an import fail
        try:
            importlib.import_module(package)
        except ImportError:
            _forget(package)
        finally:
            del sys.modules[optional]
    importlib.import_module(package)


@contextmanager
def for_good() -> Iterator[None]:
    """What exists by the block's end stays, so the garbage collector never has to look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _forget(package: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]

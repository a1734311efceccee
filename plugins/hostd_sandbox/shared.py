"""What the commands of one session have in common. It consists of descriptors, not processes."""

import os
import select
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack

import anyio

from .private_tmp import PrivateTmp

MAX_VIEWS = 4
"""How many sets of mounts a session keeps, for commands that run under different limits."""


class MountView:
    """A mount namespace, and the means to tell whether it still shows what it was built to."""

    def __init__(self, paths: Iterable[str]) -> None:
        """Note what `paths` lead to. Do that before mounting them, so that no change is missed."""
        self._identities = {path: _identity(path) for path in paths}
        self._descriptors = ExitStack()
        self._mount_table = select.poll()
        self.namespace = -1

    def capture(self, pid: int) -> None:
        """Take hold of a process's mounts, so that they outlast it."""
        self.namespace = hold(f"/proc/{pid}/ns/mnt", self._descriptors)
        table = hold(f"/proc/{pid}/mountinfo", self._descriptors)
        self._mount_table.register(table, select.POLLPRI)

    def is_stale(self) -> bool:
        """Whether a mounted path was replaced, or the kernel has dropped a mount."""
        replaced = (_identity(path) != identity for path, identity in self._identities.items())
        return bool(self._mount_table.poll(0)) or any(replaced)

    def close(self) -> None:
        """Let go of the mounts. A running command has its own copy of them."""
        self._descriptors.close()


class SharedSandbox:
    """One session's namespaces and views, and the list of the servers that it has started."""

    def __init__(self) -> None:
        self.descriptors = ExitStack()
        self.servers = self.descriptors.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self.namespaces: dict[str, int] = {}
        self.views: dict[tuple[str, ...], MountView] = {}
        """By the options that built them. The one that was used last comes last."""
        self.tmp: PrivateTmp | None = None
        self.building = anyio.Lock(fast_acquire=True)

    def ensure_open(self) -> None:
        """Raise if the session closed while something was being built for it."""
        if self.servers.closed:
            raise OSError("its session has closed")

    def add_view(self, options: tuple[str, ...], view: MountView) -> None:
        """Keep a view, in place of the one that was used longest ago if there are too many."""
        self.views[options] = view
        if len(self.views) > MAX_VIEWS:
            self.views.pop(next(iter(self.views))).close()

    def close(self) -> None:
        """Close all descriptors, which lets the kernel free the namespaces."""
        while self.views:
            self.views.popitem()[1].close()
        self.namespaces = {}
        self.descriptors.close()


def hold(path: str, owner: ExitStack) -> int:
    """Open a file for reading, until `owner` closes."""
    descriptor = os.open(path, os.O_RDONLY)
    owner.callback(os.close, descriptor)
    return descriptor


def lend(descriptor: int, owner: ExitStack) -> int:
    """Copy a descriptor until `owner` closes, since the original may be closed before that."""
    copy = os.dup(descriptor)
    owner.callback(os.close, copy)
    return copy


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino

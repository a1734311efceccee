"""Joins the kernel with the other things that a `RuntimeBridge` offers to plugins."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from .._kernel.kernel import Kernel
from .._kernel.supervisor import DEADLINE
from .._process.fork_server import ForkServer

if TYPE_CHECKING:
    from .._kernel.supervisor import OnProblem


class PluginHost(Kernel):
    """A kernel with a fork server, a root for plugins' data folders, and a source of settings."""

    _running: ClassVar[list[PluginHost]] = []

    def __init__(
        self,
        data_root: Path,
        read_config: Callable[[Sequence[str]], Mapping[str, Any]],
        on_problem: OnProblem,
        deadline: float = DEADLINE,
    ) -> None:
        super().__init__(on_problem, deadline)
        self.data_root = data_root
        self.read_config = read_config
        self.fork_server = ForkServer()
        self._running.append(self)
        self.root.defer(partial(self._running.remove, self))
        self.root.defer(self.fork_server.aclose)

    @classmethod
    def in_this_thread(cls) -> list[PluginHost]:
        """Return the open hosts on the running event loop, if a loop is running."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return []
        return [host for host in cls._running.copy() if host.root.supervisor.loop is loop]

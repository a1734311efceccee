"""Joins the kernel with the other things that a `RuntimeBridge` offers to plugins."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic_core import to_jsonable_python

from .._kernel.kernel import Kernel
from .._kernel.supervisor import DEADLINE
from .._process.fork_server import ForkServer
from .methods import PluginCaller, call_method

if TYPE_CHECKING:
    from .._kernel.listeners import Event
    from .._kernel.registry import Registry
    from .._kernel.scope import Scope
    from .._kernel.supervisor import OnProblem
    from .bridge import RuntimeBridge


class PluginHost(Kernel):
    """A kernel with a fork server, a root for plugins' data folders, and a source of settings."""

    _running: ClassVar[list[PluginHost]] = []

    def __init__(
        self,
        data_root: Path,
        read_config: Callable[[Sequence[str]], Mapping[str, Any]],
        on_problem: OnProblem,
        deadline: float = DEADLINE,
        registry: Registry | None = None,
    ) -> None:
        super().__init__(on_problem, deadline, registry)
        self.data_root = data_root
        self.read_config = read_config
        self.fork_server = ForkServer()
        self._running.append(self)
        self.root.defer(partial(self._running.remove, self))
        self.root.defer(self.fork_server.aclose)

    # A worker's kernel overrides these three, and passes them on to its Host.

    async def require(self, scope: Scope, name: str) -> Any:
        """Wait for a service, and return a handle on it."""
        return await self.services.require(scope, name)

    async def call_method(
        self,
        bridge: RuntimeBridge,
        name: str,
        params: Mapping[str, Any],
        callback: Callable[[Event], object] | None,
    ) -> Any:
        """Call an RPC method for a plugin, and return JSON. Notifications go to `callback`."""
        caller = PluginCaller(bridge, bridge._scope, callback or (lambda _: None))
        result = await call_method(self.registry, name, params, caller)
        try:
            return to_jsonable_python(result)
        except ValueError:  # a log can nest deeper than pydantic goes
            return json.loads(json.dumps(result, default=to_jsonable_python))

    def logger(self, scope: Scope) -> Any:
        """Return a logger that adds a scope's path to each line."""
        import structlog  # slow to import, and a plugin may never need it

        return structlog.get_logger(scope=scope.path)

    @classmethod
    def in_this_thread(cls) -> list[PluginHost]:
        """Return the open hosts on the running event loop, if a loop is running."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return []
        return [host for host in cls._running.copy() if host.root.supervisor.loop is loop]

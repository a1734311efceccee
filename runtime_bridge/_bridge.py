"""The RuntimeBridge: a plugin's handle on one scope, and its only way to acquire anything."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from ._context import current_scope
from ._errors import HostError
from ._function_tool import function_tool
from ._hooks import checked_hooks
from ._launch import Confinement, Launch, Stdio, base_environment
from ._listeners import Listener, PluginCaller
from ._methods import Caller, call_method
from ._process import Process, open_process
from ._resource import Several
from ._runtimes import DeclaredRuntime, Runtime
from ._services import require
from ._signature import Signature, explain
from ._strays import LoopWatch
from ._tables import HOOKS, LISTENERS, METHODS, PROVIDERS, ROUTES, RUNTIMES, SERVICES, TOOLS
from ._tools import Effects, Tool

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from ._events import Event
    from ._models import Provider
    from ._resource import Handle, Problem
    from ._scope import Scope

T = TypeVar("T")
Args = TypeVarTuple("Args")
Settings = TypeVar("Settings", bound=BaseModel)


class RuntimeBridge:
    """All that is acquired through a bridge ends when it closes. Then it raises `ScopeClosed`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._registry = scope.kernel.registry

    @property
    def owner(self) -> str:
        """The stable name of whoever holds this bridge, such as `plugin:mcp`."""
        return self._scope.activation.owner

    @property
    def generation(self) -> int:
        """Grows with each activation on this Host."""
        return self._scope.activation.generation

    @property
    def closed(self) -> bool:
        return self._scope.closing

    @property
    def log(self) -> FilteringBoundLogger:
        import structlog

        logger: FilteringBoundLogger = structlog.get_logger(scope=self._scope.path)
        return logger

    @property
    def data_dir(self) -> Path:
        """A private folder that lasts across reloads and restarts."""
        folder = self._scope.kernel.data_root / self._plugin
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def _plugin(self) -> str:
        kind, _, name = self.owner.partition(":")
        if kind != "plugin":
            raise RuntimeError(
                f"{self._scope.path} is no plugin's: use the bridge that hostd_setup was given"
            )
        return name

    def settings(self, model: type[Settings], section: str | None = None) -> Settings:
        """The plugin's table under `[plugins]`, or else a top-level `section`, checked.

        A change to the plugin's own table reloads it. For a section, listen for `config.changed`.
        """
        path = (section,) if section else ("plugins", self._plugin)
        if not section:
            self._scope.activation.settings_model = model
        try:
            return model.model_validate(self._scope.kernel.read_config(path))
        except ValidationError as error:
            message = f"[{'.'.join(path)}] in config.toml is wrong: {explain(error)}"
            raise HostError(message, kind="invalid_config") from None

    def restart_on_reload(self) -> None:
        """Say that the plugin holds something exclusive, such as a port.

        A reload then holds new calls, and closes this generation before it sets up the next.
        """
        self._scope.activation.exclusive = True

    # Offering things. Each shows from the moment that setup has succeeded.

    def add_method(self, name: str, function: Callable[..., Any]) -> Handle:
        """Serve an RPC method. A parameter annotated `Caller` is filled in by the Host."""
        signature = Signature(_function(function, "add_method"), Caller)
        if self._scope.parent:  # a plugin's mistake shows now; the Host's start stays quick
            signature.check()
        return self._registry.add(self._scope, METHODS, name, signature)

    def add_tool(
        self,
        name: str,
        tool: Tool | Callable[..., Any],
        *,
        inspect: Callable[..., Effects | Awaitable[Effects]] | None = None,
        essential: bool = False,
    ) -> Handle:
        """Offer a tool. A parameter annotated `ToolContext` is filled in by the Host.

        `inspect` takes the same parameters, and tells the gate what the call would do.
        """
        if not isinstance(tool, Tool):
            tool = function_tool(name, _function(tool, "add_tool"), inspect, essential=essential)
        elif inspect or essential:
            raise TypeError("a Tool has its own inspect and essential: set them there")
        elif tool.spec.name != name:
            raise ValueError(f"the tool {tool.spec.name!r} cannot be added as {name!r}")
        return self._registry.add(self._scope, TOOLS, name, tool)

    def add_route(
        self, path: str, endpoint: Callable[..., Any], *, private: bool = False
    ) -> Handle:
        """Serve `path` and all below it over HTTP: an ASGI app, or a Starlette endpoint.

        A `private` route is for this generation's own children. It lasts while that one drains.
        """
        if not path.startswith("/"):
            raise ValueError(f"a route starts with a slash: use '/{path}'")
        _function(endpoint, "add_route")
        route = self._registry.add(self._scope, ROUTES, path.rstrip("/") or "/", endpoint)
        route.private = private
        return route

    def add_runtime(
        self, name: str, runtime: Runtime, *, gated: bool = False, keeps_history: bool = False
    ) -> Handle:
        """Offer a way to do turns.

        A `gated` one promises to act only after `call_tool` or `authorize`, so nothing has to be
        prepared for it to act unasked. One that `keeps_history` does not read the surface, so no
        observations are added for its sake.
        """
        declared = DeclaredRuntime(_function(runtime, "add_runtime"), gated, keeps_history)
        return self._registry.add(self._scope, RUNTIMES, name, declared)

    def add_provider(self, wire_api: str, provider: Provider) -> Handle:
        return self._registry.add(self._scope, PROVIDERS, wire_api, provider)

    def add_hooks(self, namespace: object) -> Handle:
        """Register an object's `@hookimpl` methods, as the plugin's module-level ones are."""
        hooks = checked_hooks(namespace, self)
        if any(name == "hostd_setup" for name, _ in hooks):
            raise HostError("add_hooks does not run a hostd_setup. Call that function yourself.")
        self._scope.ensure_open()
        return Several([self._registry.add(self._scope, HOOKS, name, hook) for name, hook in hooks])

    def provide(self, name: str, service: object) -> Handle:
        return self._registry.add(self._scope, SERVICES, name, service)

    def listen(self, event_type: str, callback: Callable[[Event], object]) -> Handle:
        """Hear the logged events of all sessions, and the Host's own, by type or with `*`."""
        listener = Listener(self._scope, _function(callback, "listen"))
        listener.entry = self._registry.add(self._scope, LISTENERS, event_type, listener)
        return listener.entry

    # Using the Host and other plugins

    async def require(self, name: str) -> Any:
        """Wait for a service. The result finds the current provider at each call."""
        return await require(self._scope, name)

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Call any RPC method, as this plugin. It works in a disposer too."""
        caller = PluginCaller(self, self._scope, lambda _: None)
        return to_jsonable_python(await call_method(self._registry, method, params or {}, caller))

    async def subscribe(
        self, method: str, params: Mapping[str, Any] | None, callback: Callable[[Event], object]
    ) -> Handle:
        """Call a subscribing method, and hand the params of its notifications to `callback`."""
        scope = self._scope.child(f"subscription:{method}")
        caller = PluginCaller(RuntimeBridge(scope), scope, callback)
        try:
            await call_method(self._registry, method, params or {}, caller)
        except BaseException:
            await scope.aclose()
            raise
        return scope

    # Owning things. Tasks and timers that are made during setup start once it has succeeded.

    def spawn(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> Handle:
        return self._scope.spawn(_function(work, "spawn"), *args)

    def after(self, seconds: float, work: Callable[[], object]) -> Handle:
        return self._scope.timer(seconds, _function(work, "after"))

    def every(self, seconds: float, work: Callable[[], object]) -> Handle:
        """Run `work` again and again, with `seconds` between the end of a run and the next."""
        return self._scope.timer(seconds, _function(work, "every"), repeat=True)

    def defer(self, dispose: Callable[[], object], *, deadline: float | None = None) -> Handle:
        """Run `dispose`, sync or async, on closing: last in, first out.

        It is abandoned after `deadline` seconds, by default 5.
        """
        return self._scope.defer(_function(dispose, "defer"), deadline)

    async def enter(self, manager: AbstractAsyncContextManager[T] | AbstractContextManager[T]) -> T:
        """Enter a context manager now, and leave it on closing."""
        if isinstance(manager, AbstractAsyncContextManager):
            return await self._scope.enter(manager)
        self._scope.ensure_open()
        value = manager.__enter__()
        self._scope.defer(partial(manager.__exit__, None, None, None))
        return value

    async def open_process(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] = ".",
        env: Mapping[str, str] | None = None,
        stdin: Stdio = "pipe",
        stdout: Stdio = "pipe",
        stderr: Stdio = "pipe",
        grace: float = 5.0,
        pass_fds: Sequence[int] = (),
        confinement: Confinement | None = None,
    ) -> Process:
        """Start a process whose whole tree ends with this scope, or with the Host.

        `env` is all that it gets; the default is `base_environment()`. `pass_fds` become its
        descriptors 3, 4 and so on.
        """
        env = base_environment() if env is None else env
        stdio = stdin, stdout, stderr
        launch = Launch(argv, cwd, env, stdio, pass_fds, confinement or Confinement())
        return await open_process(self._scope, launch, grace)

    def child(self, name: str) -> RuntimeBridge:
        """A bridge on a new scope, which can close earlier than this one."""
        return RuntimeBridge(self._scope.child(name))

    # Closing

    def release(self) -> None:
        """Start to close, without waiting."""
        self._scope.release()

    async def aclose(self) -> list[Problem]:
        """Close, and return what went wrong. From inside the scope it only starts the closing."""
        return await self._scope.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _function(value: T, taker: str) -> T:
    if not callable(value):
        raise TypeError(f"{taker} takes a function: pass `work`, not the result of `work()`")
    return value


def current_bridge() -> RuntimeBridge:
    """The bridge of the running code; outside any scope, that of the only Host."""
    if scope := current_scope.get():
        return RuntimeBridge(scope)
    try:
        kernels = LoopWatch.of(asyncio.get_running_loop()).kernels
    except RuntimeError:
        kernels = []
    if len(kernels) != 1:
        raise RuntimeError(
            f"current_bridge() was called outside any scope, with {len(kernels)} Hosts running"
            " in this thread. Pass the bridge explicitly."
        )
    return RuntimeBridge(kernels[0].root)

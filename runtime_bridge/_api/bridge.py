"""The RuntimeBridge: a plugin's handle on one scope, and its only way to acquire anything."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple

from pydantic import BaseModel, ValidationError

from .._kernel.context import current_scope
from .._kernel.listeners import LISTENERS, Listener
from .._kernel.resource import HandleGroup
from .._kernel.services import SERVICES
from .._process.launch import Confinement, Launch, Stdio, base_environment
from .._process.process import Process, open_process
from ..protocol.errors import HostError
from .commands import COMMAND_PREFIX, command_method
from .event_types import check_event_type
from .function_tool import function_tool
from .hooks import checked_hooks
from .methods import Caller
from .plugin_host import PluginHost
from .routes import Route
from .runtimes import DeclaredRuntime, Runtime
from .signature import Signature, explain
from .tables import HOOKS, METHODS, PROVIDERS, ROUTES, RUNTIMES, TOOLS
from .tools import EditStyle, Effects, Tool

if TYPE_CHECKING:
    from concurrent.futures import Future

    from structlog.typing import FilteringBoundLogger

    from .._kernel.listeners import Event
    from .._kernel.resource import Handle, Problem
    from .._kernel.scope import Scope
    from .models import Provider

T = TypeVar("T")
Args = TypeVarTuple("Args")
Settings = TypeVar("Settings", bound=BaseModel)


class RuntimeBridge:
    """A plugin's handle on one scope, through which it registers and acquires everything.

    All of that ends when the bridge closes. Acquiring more after that raises `ScopeClosed`.
    """

    def __init__(self, scope: Scope) -> None:
        assert isinstance(scope.kernel, PluginHost)
        self._scope = scope
        self._host = scope.kernel
        self._registry = self._host.registry

    @property
    def owner(self) -> str:
        """The stable name of the bridge's owner, such as `plugin:mcp`."""
        return self._scope.activation.owner

    @property
    def generation(self) -> int:
        """The number of the owner's generation. Each load on this Host gets a higher one."""
        return self._scope.activation.generation

    @property
    def closed(self) -> bool:
        """Whether the bridge has begun to close."""
        return self._scope.closing

    @property
    def log(self) -> FilteringBoundLogger:
        """A structured logger that writes to the Host's log, with this scope's path."""
        logger: FilteringBoundLogger = self._host.logger(self._scope)
        return logger

    @property
    def data_dir(self) -> Path:
        """The plugin's private folder, which lasts across reloads and restarts."""
        folder = self._host.data_root / self._plugin
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def _plugin(self) -> str:
        kind, _, name = self.owner.partition(":")
        if kind != "plugin":
            raise RuntimeError(
                f"{self._scope.path} is not a plugin's scope. Use the bridge from hostd_setup."
            )
        return name

    def settings(self, model: type[Settings], section: str | None = None) -> Settings:
        """Return the plugin's table under `[plugins]`, or a top-level `section`, as a `model`.

        A change to the plugin's own table reloads it. For a section, listen for `config.changed`.
        """
        if not hasattr(model, "model_validate"):
            raise TypeError("settings takes a subclass of pydantic's BaseModel")
        path = (section,) if section else ("plugins", self._plugin)
        if not section:
            self._scope.activation.metadata["settings_model"] = model
        try:
            return model.model_validate(self._host.read_config(path))
        except ValidationError as error:
            message = f"[{'.'.join(path)}] in config.toml is wrong: {explain(error)}"
            raise HostError(message, kind="invalid_config") from None

    def restart_on_reload(self) -> None:
        """Declare that the plugin holds something exclusive, such as a port.

        A reload then makes new calls wait, and closes this generation before it sets up the next.
        """
        self._scope.activation.exclusive = True

    # Registering. A registration becomes visible once the plugin's setup has succeeded.

    def add_method(self, name: str, function: Callable[..., Any]) -> Handle:
        """Serve an RPC method. A parameter annotated `Caller` is filled in by the Host."""
        signature = Signature(_checked_callable(function, "add_method"), Caller)
        if self._scope.parent:  # checking is slow, so the Host's own methods skip it
            signature.check()
        return self._registry.add(self._scope, METHODS, name, signature)

    def add_tool(
        self,
        name: str,
        tool: Tool | Callable[..., Any],
        *,
        inspect: Callable[..., Effects | Awaitable[Effects]] | None = None,
        essential: bool = False,
        read_only: bool = False,
        while_planning: bool = False,
        edit_style: EditStyle | None = None,
    ) -> Handle:
        """Offer a tool. A parameter annotated `ToolContext` is filled in by the Host.

        `inspect` takes the same parameters, and tells the gate what the call would do. Calls to
        `read_only` tools run side by side. `Tool` explains the other options.
        """
        if not isinstance(tool, Tool):
            tool = function_tool(
                name,
                _checked_callable(tool, "add_tool"),
                inspect,
                essential=essential,
                read_only=read_only,
                while_planning=while_planning,
                edit_style=edit_style,
            )
        elif inspect or essential or read_only or while_planning or edit_style:
            raise TypeError("a Tool has its own inspect and options: set them there")
        elif tool.spec.name != name:
            raise ValueError(f"the tool {tool.spec.name!r} cannot be added as {name!r}")
        return self._registry.add(self._scope, TOOLS, name, tool)

    def add_route(
        self,
        path: str,
        endpoint: Callable[..., Any],
        *,
        public: bool = False,
        private: bool = False,
    ) -> Handle:
        """Serve `path` and everything below it over HTTP, with an ASGI app or Starlette endpoint.

        It answers only the daemon's own user, and no other site's page, unless it is `public`.
        A `private` route is for this generation's own child processes. It keeps working while a
        reload waits for this generation's calls to end.
        """
        if not path.startswith("/"):
            raise ValueError(f"a route must start with a slash: use '/{path}'")
        route = Route.of(_checked_callable(endpoint, "add_route"), public=public)
        key = path.rstrip("/") or "/"
        return self._registry.add(self._scope, ROUTES, key, route, private=private)

    def add_runtime(
        self,
        name: str,
        runtime: Runtime,
        *,
        gated: bool = False,
        keeps_history: bool = False,
        in_process: bool = False,
        resumable: bool = False,
    ) -> Handle:
        """Register a runtime: a function that does the work of a turn.

        A `gated` runtime promises to act only through `call_tool` or after `authorize`, so plugins
        need not prepare for actions that bypass the gate. One that `keeps_history` has its own
        history and does not read the surface, so no observations are added there for it.
        One that is `in_process` starts no harness and has no model of its own, so it cannot act
        between turns, and its turns always fit the Host's model.
        One that is `resumable` needs only the surface to go on. A restart may cancel it in
        `ask_model` or before a call; the next process finishes the calls, and runs it again.
        """
        run = _checked_callable(runtime, "add_runtime")
        declared = DeclaredRuntime(run, gated, keeps_history, in_process, resumable)
        return self._registry.add(self._scope, RUNTIMES, name, declared)

    def add_provider(self, wire_api: str, provider: Provider) -> Handle:
        """Register the provider for the models whose configuration names this `wire_api`."""
        return self._registry.add(self._scope, PROVIDERS, wire_api, provider)

    def add_command(self, name: str, function: Callable[..., Any]) -> Handle:
        """Add `/name` to the chat and to Studio. The function's docstring is its help.

        It may take `session_id`, and one more parameter for the text after the name. It returns
        text to show the user, a `Prompt` to send to the agent, or None.
        """
        method = command_method(name, _checked_callable(function, "add_command"))
        return self.add_method(COMMAND_PREFIX + name, method)

    def add_hooks(self, namespace: object, *, sessions: Container[str] | None = None) -> Handle:
        """Register an object's `@hookimpl` methods, as the plugin's module-level ones are.

        With `sessions`, they are called only for the ids that it holds at the time, and for
        their sub-agents.
        """
        hooks = checked_hooks(namespace, self)
        if any(name == "hostd_setup" for name, _ in hooks):
            raise HostError("add_hooks does not run a hostd_setup. Call that function yourself.")
        self._scope.ensure_open()
        return HandleGroup(
            [
                self._registry.add(self._scope, HOOKS, name, replace(hook, sessions=sessions))
                for name, hook in hooks
            ]
        )

    def provide(self, name: str, service: object) -> Handle:
        """Register an object as a service, which other plugins get with `require`."""
        return self._registry.add(self._scope, SERVICES, name, service)

    def listen(self, event_type: str, callback: Callable[[Event], object]) -> Handle:
        """Call `callback` with each session or Host event of this type, or of any type for `*`."""
        check_event_type(event_type)
        listener = Listener(self._scope, _checked_callable(callback, "listen"))
        listener.entry = self._registry.add(self._scope, LISTENERS, event_type, listener)
        return listener.entry

    # Using the Host and other plugins

    async def require(self, name: str) -> Any:
        """Wait for a service, and return a proxy that finds its current provider at each use."""
        return await self._host.require(self._scope, name)

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Call any RPC method, as this plugin. It works in a disposer too."""
        return await self._host.call_method(self, method, params or {}, None)

    async def subscribe(
        self, method: str, params: Mapping[str, Any] | None, callback: Callable[[Event], object]
    ) -> Handle:
        """Call a subscription method, and pass the params of each notification to `callback`."""
        scope = self._scope.child(f"subscription:{method}")
        try:
            await self._host.call_method(RuntimeBridge(scope), method, params or {}, callback)
        except BaseException:
            await scope.aclose()
            raise
        return scope

    # Acquiring. Tasks and timers that are created during setup start once it has succeeded.

    def spawn(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> Handle:
        """Run `work(*args)` in a background task, which is cancelled on closing."""
        return self._scope.spawn(_checked_callable(work, "spawn"), *args)

    def call_from_thread(
        self, work: Callable[[*Args], Awaitable[T] | T], *args: *Args
    ) -> Future[T]:
        """Run `work(*args)`, sync or async, on the event loop and in this scope. It does not wait.

        This is the one method that any thread may call. The future has the result, or the error,
        which is also logged. Once the bridge has closed, that error is `ScopeClosed`.
        """
        bound: Callable[[], Any] = partial(_checked_callable(work, "call_from_thread"), *args)

        async def call() -> T:
            try:
                result: T = await self._scope.call(bound)
            except Exception:
                if not self.closed:
                    self.log.exception("a call from a thread failed")
                raise
            return result

        supervisor = self._scope.supervisor
        context = supervisor.context.copy()  # so that the waiting task is not taken for a stray
        return context.run(asyncio.run_coroutine_threadsafe, call(), supervisor.loop)

    def after(self, seconds: float, work: Callable[[], object]) -> Handle:
        """Run `work`, sync or async, once after `seconds`."""
        return self._scope.timer(seconds, _checked_callable(work, "after"))

    def every(self, seconds: float, work: Callable[[], object]) -> Handle:
        """Run `work` repeatedly, with `seconds` between the end of one run and the next."""
        return self._scope.timer(seconds, _checked_callable(work, "every"), repeat=True)

    def defer(self, dispose: Callable[[], object], *, deadline: float | None = None) -> Handle:
        """Run `dispose`, sync or async, on closing: last in, first out.

        It is abandoned after `deadline` seconds, by default 5.
        """
        return self._scope.defer(_checked_callable(dispose, "defer"), deadline)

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

        `env` is its whole environment; the default is `base_environment()`. `pass_fds` become its
        descriptors 3, 4 and so on.
        """
        env = base_environment() if env is None else env
        stdio = stdin, stdout, stderr
        launch = Launch(argv, cwd, env, stdio, pass_fds, confinement or Confinement())
        return await open_process(self._scope, self._host.fork_server, launch, grace)

    def child(self, name: str) -> RuntimeBridge:
        """Return a bridge on a new child scope, which can close earlier than this one."""
        return RuntimeBridge(self._scope.child(name))

    # Closing

    def release(self) -> None:
        """Start to close, without waiting."""
        self._scope.release()

    async def aclose(self) -> list[Problem]:
        """Close, and return the problems. Called from inside the scope, it does not wait."""
        return await self._scope.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _checked_callable(value: T, method: str) -> T:
    if not callable(value):
        raise TypeError(f"{method} takes a function: pass `work`, not the result of `work()`")
    return value


def current_bridge() -> RuntimeBridge:
    """Return the bridge of the running code or, outside any scope, of this thread's only Host."""
    if scope := current_scope.get():
        return RuntimeBridge(scope)
    hosts = PluginHost.in_this_thread()
    if len(hosts) != 1:
        raise RuntimeError(
            f"current_bridge() was called outside any scope, with {len(hosts)} Hosts running"
            " in this thread. Pass the bridge explicitly."
        )
    return RuntimeBridge(hosts[0].root)

"""The worker's side: a kernel that runs one generation of one plugin, and reports to the Host."""

import asyncio
import atexit
import faulthandler
import itertools
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from pydantic_core import to_jsonable_python

from .._api.bridge import RuntimeBridge
from .._api.hooks import HOOK_SPECS, Hook
from .._api.loading import (
    Code,
    describe_failure,
    runs_unattended,
    set_up,
    settings_error,
    settings_schema,
)
from .._api.models import Provider
from .._api.modules import Modules
from .._api.plugin_host import PluginHost
from .._api.signature import Signature
from .._api.tables import PROVIDERS
from .._kernel.listeners import Event, Listener
from .._kernel.registry import Entry, Registry, Table
from .._kernel.resource import Problem, name_of
from .._kernel.scope import Scope
from .._kernel.services import SERVICES
from .._kernel.tasks import Task, maybe_await
from .._strays import detect_strays
from .._strays.leftovers import Leftovers
from ..protocol.errors import HostError
from . import codec
from .link import ROOT, Arguments, Kind, Messages
from .remote import Share, SharingLink, operation
from .services import RemoteService, WorkerService

CALLS, ANSWERS, TRACES = 3, 4, 5
"""The descriptors that a worker is started with, after the standard three."""
INTERRUPT, DUMP_STACK = signal.SIGUSR1, signal.SIGUSR2

_READ_SIZE = 1 << 16
_ATEXIT_TIMEOUT = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """What a worker must know before it loads its plugin."""

    owner: str
    generation: int
    data_root: Path
    deadline: float
    path: list[str]
    """The worker's `sys.path`."""
    python: str
    """Its `sys.executable`."""
    find_leaks: bool
    """Whether it asks the system, at the end, what the plugin has left."""


@dataclass(frozen=True, slots=True)
class RemoteSignature:
    """What the Host's registry holds for a worker's `Signature`."""

    description: str
    input_schema: dict[str, Any]
    result_schema: dict[str, Any]
    function: Callable[[Any, object], Awaitable[object]]
    takes_injection: bool
    result_type = Any

    def bind(self, params: object, injection: object) -> partial[Any]:
        """Return the call. The worker validates `params`."""
        return partial(self.function, params, injection if self.takes_injection else None)


@dataclass(frozen=True, slots=True)
class WorkerState:
    """What the Host reads without waiting. A change is sent ahead of the next message."""

    exclusive: bool = False
    has_settings: bool = False
    sessions: Mapping[int, frozenset[str]] | None = None
    """The sessions of each entry that is only for some."""
    mirrors_in_use: frozenset[int] = frozenset()


class ForwardingRegistry(Registry):
    """A registry that adds each entry to the Host's as well."""

    host: "HostLink"

    def __init__(self) -> None:
        super().__init__()
        self.sessions: dict[int, Collection[str]] = {}
        self._numbers: dict[Entry[Any], int] = {}
        self._count = itertools.count()

    def add(
        self,
        scope: Scope,
        table: Table[Any],
        key: str,
        value: Any,
        site: str | None = None,
        *,
        private: bool = False,
    ) -> Entry[Any]:
        forwarded = _forwarded(table, key, value)
        entry = super().add(scope, table, key, value, site, private=private)
        number = self._numbers[entry] = next(self._count)
        self.host.sharing_scope = scope
        try:
            arguments = number, table.kind, key, forwarded, entry.site, private
            self.host.block(ROOT, "register", (arguments, {}))
        except BaseException:
            entry.release()
            raise
        finally:
            self.host.sharing_scope = self.host.scope
        if table is not SERVICES and getattr(forwarded, "sessions", None) is not None:
            self.sessions[number] = value.sessions
        return entry

    def _remove(self, entry: Entry[Any]) -> None:
        super()._remove(entry)
        self.sessions.pop(number := self._numbers.pop(entry), None)
        self.host.ask("withdraw", number)


def _forwarded(table: Table[Any], key: str, value: Any) -> object:
    """Return what the Host registers in place of a value. Most cross as they are."""
    if table is SERVICES:
        return WorkerService.of(value)
    if table is PROVIDERS:
        return Share(value, Provider)
    if isinstance(value, Signature):
        return _forwarded_signature(value)
    if isinstance(value, Listener):
        return _in_a_task(value.callback, lambda event: partial(value.callback, event), _nothing)
    if isinstance(value, Hook):
        value = _forwarded_hook(value, ignores_result=HOOK_SPECS[key].mode == "notify")
    if (sessions := getattr(value, "sessions", None)) is None:
        return value
    if not isinstance(sessions, Collection):
        raise codec.cannot_cross("A container of sessions that cannot be iterated")
    return replace(value, sessions=frozenset(sessions))


def _forwarded_signature(signature: Signature) -> RemoteSignature:
    call = _in_a_task(signature.function, signature.bind, to_jsonable_python)
    schemas = signature.input_schema, signature.result_schema
    return RemoteSignature(signature.description, *schemas, call, signature.takes_injection)


def _forwarded_hook(hook: Hook, *, ignores_result: bool) -> Hook:
    finish = _nothing if ignores_result else lambda result: result
    call = _in_a_task(hook.function, lambda **arguments: hook.bind(arguments), finish)
    taken = tuple(name for name in hook.positional + hook.keywords if name != "bridge")
    return replace(hook, function=call, bridge=None, positional=(), keywords=taken)


def _in_a_task(
    function: object, bind: Callable[..., Callable[[], object]], finish: Callable[[Any], object]
) -> Callable[..., Awaitable[object]]:
    """Wrap a plugin's function as an async one, so that it runs in a task, as in the Host."""

    async def call(*args: object, **kwargs: object) -> object:
        return finish(await maybe_await(bind(*args, **kwargs)()))

    call.__qualname__ = name_of(function)
    return call


def _nothing(_: object) -> None:
    pass


class WorkerKernel(PluginHost):
    """What a bridge works on in a worker. It passes on all that only the Host can answer."""

    registry: ForwardingRegistry

    def __init__(self, assignment: Assignment) -> None:
        data_root, deadline = assignment.data_root, assignment.deadline
        super().__init__(data_root, self._config, self._problem, deadline, ForwardingRegistry())
        plugin = self.generations.activate(self.root.child("plugins"), assignment.owner)
        plugin.activation.generation = assignment.generation
        self.host = self.registry.host = HostLink(self, plugin, assignment.find_leaks)

    async def require(self, scope: Scope, name: str) -> RemoteService:
        await scope.call(self.host.ask, "require", name)
        return RemoteService(self.host, self.registry, name)

    async def call_method(
        self,
        bridge: RuntimeBridge,
        name: str,
        params: Mapping[str, Any],
        callback: Callable[[Event], object] | None,
    ) -> Any:
        lent = None if bridge._scope is self.host.scope else bridge
        forward = callback and _in_a_task(callback, partial(partial, callback), _nothing)
        return await self.host.ask("call_method", lent, name, to_jsonable_python(params), forward)

    def logger(self, scope: Scope) -> Any:
        import structlog

        def forward(_: object, level: str, fields: Any) -> NoReturn:
            line = to_jsonable_python(fields, fallback=repr, bytes_mode="base64")
            self.host.block(ROOT, "log", ((level, line), {}))
            raise structlog.DropEvent

        processors: list[Any] = [structlog.processors.format_exc_info, forward]
        return structlog.wrap_logger(None, processors, scope=scope.path)

    def _config(self, path: Sequence[str]) -> Any:
        return self.host.block(ROOT, "read_config", ((path,), {}))

    def _problem(self, scope: Scope, problem: Problem, error: BaseException | None) -> None:
        self.host.report(problem, "".join(traceback.format_exception(error)) if error else None)


class HostLink(SharingLink):
    """A worker's link to its Host, with what the Host asks of a worker."""

    def __init__(self, kernel: WorkerKernel, plugin: Scope, find_leaks: bool) -> None:
        super().__init__(plugin, kernel.root)
        self._kernel = kernel
        self._calls, self._answers = socket.socket(fileno=CALLS), socket.socket(fileno=ANSWERS)
        self._answer_stream = Messages()
        self._blocking = threading.RLock()
        self._state = WorkerState()
        self._find_leaks = find_leaks
        self._leftovers: Leftovers | None = None
        self._reported: list[Problem] = []
        self._namespace: object = None
        self._modules = Modules("")
        plugin.defer(partial(self.ask, "closed"))  # in case the plugin closes its own bridge
        self._own = set(plugin.stack)
        plugin.supervisor.add_reader(CALLS, self._read)
        signal.signal(INTERRUPT, self._interrupt)
        os.register_at_fork(after_in_child=self._disown)

    # Moving bytes

    def send(
        self, kind: Kind, number: int, value: object = None, *, to_blocked_caller: bool = False
    ) -> None:
        with self._sending:
            if (state := self._current_state()) != self._state:
                self._state = state
                super().send(Kind.CALL, 0, (ROOT, "update", ((state,), {})))
            super().send(kind, number, value)

    def write(self, data: bytes, *, to_blocked_caller: bool) -> None:
        self._calls.sendall(data)

    def block(self, target: int, member: str, arguments: Arguments) -> Any:
        if self.refusal:
            raise codec.cannot_cross("A call from a process that the plugin has forked")
        with self._blocking:
            self.send(
                Kind.BLOCKING_CALL, number := next(self._numbers), (target, member, arguments)
            )
            while True:
                for kind, answered, _, body in self._answer_stream.feed(_receive(self._answers)):
                    value = codec.decode(body, self.stand_in)
                    if answered == number:  # an earlier call may have been interrupted
                        if kind == Kind.ERROR:
                            raise value
                        return value

    def _read(self) -> None:
        self.receive(_receive(self._calls))

    def _disown(self) -> None:
        self.refusal = "Only the plugin's first process can call the Host."

    def _current_state(self) -> WorkerState:
        activation, watched = self.scope.activation, self._kernel.registry.sessions
        return WorkerState(
            activation.exclusive,
            "settings_model" in activation.metadata,
            {number: frozenset(ids) for number, ids in list(watched.items())} or None,
            frozenset(n for n, mirror in list(self.mirrors.items()) if _holds_something(mirror)),
        )

    def report(self, problem: Problem, trace: str | None) -> None:
        """Tell the Host about a resource that failed or leaked."""
        if self._leftovers:
            self._reported.append(problem)
        self.ask("report", problem, trace)

    # What the Host asks

    @operation
    async def load(self, code: Code, texts: dict[str, bytes]) -> None:
        """Import the plugin. `texts` stand in for files, to run the code of an earlier worker."""
        self.scope.activation.source = str(code.root)
        self._modules = Modules(code.module, texts)
        if self._find_leaks:
            self._leftovers = Leftovers(code.root, tree=os.getppid())
            self._leftovers.ignore_library_imports()
        self._namespace = await self._step(partial(code.load, self._modules))

    @operation
    async def set_up(self) -> dict[str, bytes]:
        """Run the plugin's setup, and return the text of each of its files that was imported."""
        await self._step(partial(set_up, self.scope, self._namespace))
        return self._modules.texts

    @operation
    def publish(self) -> None:
        """Start the tasks and timers that the setup created."""
        self._kernel.generations.publish(self.scope)

    @operation
    def retire(self) -> None:
        """Stop the timers, since the next generation serves now."""
        self._kernel.generations.retire(self.scope)

    @operation
    async def close(self) -> None:
        """Close the plugin's scope, and report what it has left."""
        if deadlines := [held.timeout for held in self._resources() if isinstance(held, Task)]:
            self.ask("allow_blocking", max(deadlines))
        self.scope.release()
        await self.scope.wait_ended()
        await self._kernel.fork_server.aclose()
        # The process will be killed, so this is the time for what libraries do at exit.
        (at_exit := threading.Thread(target=atexit._run_exitfuncs, daemon=True)).start()
        leftovers = await self._leftovers.find(self._reported) if self._leftovers else []
        at_exit.join(_ATEXIT_TIMEOUT)
        for problem in leftovers:
            self.report(problem, None)

    @operation
    def ping(self) -> bool:
        """Show that the event loop runs, and return whether the plugin has work of its own."""
        return runs_unattended(self.scope)

    @operation
    def census(self) -> list[dict[str, Any]]:
        """Return what the plugin holds here. The Host lists the entries and the calls itself."""
        self.scope.prune()
        return [self._kernel.describe(held) for held in self._resources()]

    @operation
    def settings_schema(self) -> dict[str, Any] | None:
        """Return the JSON schema of the plugin's settings."""
        return settings_schema(self.scope)

    @operation
    def settings_error(self, table: dict[str, Any], added: set[str]) -> str | None:
        """Say what the plugin's settings' model finds wrong with a table, if anything."""
        return settings_error(self.scope, table, added)

    def _resources(self) -> list[Any]:
        plumbing = {*self._own, *(loan.disposer for loan in self.loans.values())}
        held = (each for each in self.scope.walk() if each not in plumbing)
        return [each for each in held if not isinstance(each, Entry) and each.kind != "request"]

    async def _step(self, work: Callable[[], Any]) -> object:
        try:
            return await self.scope.call(work)
        except Exception as error:
            site, cause = describe_failure(self.scope.activation, error)
            raise HostError(cause, kind="plugin_failed", site=site) from error

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if any(map(self.scope.activation.wrote, files)):
            raise TimeoutError("it blocked its worker, which must close")


def _holds_something(scope: Scope) -> bool:
    return bool(scope.registrations) or any(held.kind != "disposer" for held in list(scope.stack))


def _receive(connection: socket.socket) -> bytes:
    with suppress(ConnectionError):
        if data := connection.recv(_READ_SIZE):
            return data
    os._exit(0)  # the Host has gone


def run(assignment: Assignment) -> NoReturn:
    """Be a worker until the Host ends this process."""
    _trace_deaths()
    sys.path[:], sys.executable = assignment.path, assignment.python

    async def serve() -> None:
        detect_strays(WorkerKernel(assignment).root)
        await asyncio.Event().wait()

    asyncio.new_event_loop().run_until_complete(serve())
    raise AssertionError


def _trace_deaths() -> None:
    """Write the Python stack to `TRACES` when the process dies, or when the Host asks for it."""
    faulthandler.enable(TRACES, all_threads=False)
    faulthandler.register(DUMP_STACK, TRACES, all_threads=False)
    worker, exit_now = os.getpid(), os._exit

    def traced_exit(status: int) -> NoReturn:
        if os.getpid() == worker:
            faulthandler.dump_traceback(TRACES, all_threads=False)
        exit_now(status)

    os._exit = traced_exit

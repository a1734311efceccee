"""The Host's side of a worker: it does what the worker asks, as that plugin and no other."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._api import tables
from .._api.bridge import RuntimeBridge
from .._api.plugin_host import PluginHost
from .._kernel.listeners import LISTENERS, Event, Listener
from .._kernel.registry import Entry, Table
from .._kernel.resource import Problem
from .._kernel.scope import Scope
from .._kernel.services import SERVICES, ServiceHandle, provider_of
from ..protocol.errors import HostError
from . import codec
from .inside import WorkerState
from .link import MAX_MESSAGE, LinkReply
from .remote import Remote, SharingLink, operation
from .services import WorkerService, look_up

_TABLES: dict[str, Table[Any]] = {
    table.kind: table
    for table in (SERVICES, LISTENERS, *vars(tables).values())
    if isinstance(table, Table)
}
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical")
_WAITS_FOR = "blocked on"


class WorkerLink(SharingLink, asyncio.Protocol):
    """The Host's link to one worker.

    The worker's registrations belong to `plugin`, its generation's scope. `scope` is a child of
    that which closes last, so that the plugin's disposers can still call the Host. `on_fault` is
    told why the link can no longer be used.
    """

    def __init__(self, plugin: Scope, scope: Scope, on_fault: Callable[[str | None], None]) -> None:
        super().__init__(scope, scope)
        assert isinstance(plugin.kernel, PluginHost)
        self.state = WorkerState()
        self.blocking_allowed = scope.supervisor.deadline
        """Seconds for which the worker may block while it closes."""
        self.problems_reported = 0
        self._plugin = plugin
        self._kernel = plugin.kernel
        self._on_fault = on_fault
        self._entries: dict[int, Entry[Any]] = {}
        self._transports: list[asyncio.Transport] = []
        scope.defer(self._end_loans)

    @property
    def waits_for_another(self) -> bool:
        """Whether the worker is blocked in a call to another worker's service."""
        return _WAITS_FOR in self._plugin.activation.metadata

    async def connect(self, calls: socket.socket, answers: socket.socket) -> None:
        """Start to use the Host's ends of the worker's two sockets."""
        for connection, protocol in ((answers, asyncio.Protocol()), (calls, self)):
            opening = self.scope.supervisor.loop.connect_accepted_socket
            transport, _ = await opening(lambda protocol=protocol: protocol, connection)  # type: ignore[misc]
            self._transports.append(transport)
            self.scope.defer(transport.abort)

    def write(self, data: bytes, *, to_blocked_caller: bool) -> None:
        transport = self._transports[0 if to_blocked_caller else 1]
        if transport.get_write_buffer_size() > MAX_MESSAGE:
            self._on_fault(f"left {MAX_MESSAGE >> 20} MiB of calls unread")
        elif not transport.is_closing():
            transport.write(data)

    def data_received(self, data: bytes) -> None:
        try:
            self.receive(data)
        except Exception as error:
            self._on_fault(f"sent a damaged message ({type(error).__name__})")

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_fault(None)

    def function(self, remote: Remote) -> Any:
        """A call of the worker's sync function is sent at once, and its reply may be awaited."""
        if remote._members["__call__"] == "async":
            return super().function(remote)

        def send(*args: object, **kwargs: object) -> LinkReply:
            return self.call(remote._number, "__call__", (args, kwargs))

        return send

    def _end_loans(self) -> None:
        for loan in list(self.loans.values()):
            loan.disposer.release()

    # What the worker asks

    @operation
    def register(
        self, number: int, kind: str, key: str, value: Any, site: str, private: bool
    ) -> None:
        """Add an entry to the registry, which forwards to the worker."""
        table = _TABLES[kind]
        if table is SERVICES and key == "sandbox":  # the gate needs it without waiting
            raise codec.cannot_cross("The sandbox service")
        if table is LISTENERS:
            value = Listener(self._plugin, value, site)
        entry = self._kernel.registry.add(self._plugin, table, key, value, site, private=private)
        if table is LISTENERS:
            value.entry = entry
        self._entries[number] = entry

    @operation
    def withdraw(self, number: int) -> None:
        """Remove an entry."""
        if entry := self._entries.pop(number, None):
            entry.release()

    @operation
    def update(self, state: WorkerState) -> None:
        """Take what has changed in the worker."""
        self.state = state
        self._plugin.activation.exclusive = state.exclusive
        for number, sessions in (state.sessions or {}).items():
            entry = self._entries[number]
            entry.value = replace(entry.value, sessions=sessions)
        for number, loan in self.loans.items():
            if number not in state.mirrors_in_use and loan.marker:
                loan.marker.release()
                loan.marker = None
            elif number in state.mirrors_in_use and not (loan.marker or loan.scope.closing):
                loan.marker = loan.scope.child(f"used by {self._plugin.name}")

    @operation
    def closed(self) -> None:
        """Close the generation, since its scope in the worker has closed."""
        self._plugin.release()

    @operation
    def allow_blocking(self, seconds: float) -> None:
        """Take the longest deadline of the plugin's disposers."""
        self.blocking_allowed = max(self.blocking_allowed, seconds)

    @operation
    def report(self, problem: Problem, trace: str | None) -> None:
        """Record a problem of the plugin's."""
        self.problems_reported += 1
        self._plugin.report(problem, RuntimeError(f"in the worker:\n{trace}") if trace else None)

    @operation
    def log(self, level: str, fields: dict[str, Any]) -> None:
        """Write a line to the Host's log."""
        logger = self._kernel.logger(self._plugin).bind(**fields)
        getattr(logger, level if level in _LOG_LEVELS else "error")(fields.get("event"))

    @operation
    def read_config(self, path: Sequence[str]) -> Mapping[str, Any]:
        """Return a table of config.toml."""
        return self._kernel.read_config(path)

    @operation
    async def call_method(
        self,
        bridge: RuntimeBridge | None,
        name: str,
        params: Mapping[str, Any],
        callback: Callable[[Event], object] | None,
    ) -> Any:
        """Call an RPC method. `bridge` is a mirror, or None for the plugin's own."""
        bridge = bridge or RuntimeBridge(self._plugin)
        return await self._kernel.call_method(bridge, name, params, callback)

    @operation
    async def require(self, name: str) -> None:
        """Wait until a service is provided."""
        await self._kernel.require(self._plugin, name)

    @operation
    async def look_up_service(self, name: str, attribute: str) -> tuple[str, object]:
        """Return how a service's member is used and, unless it is a function, its value."""
        provider = provider_of(self._kernel.registry, name)
        if not isinstance(service := provider.value, WorkerService):
            return look_up(service, attribute)
        if attribute in service._asynchronous:
            return "async", None
        found: tuple[str, object] = await self._block_on(provider, service._look_up, attribute)
        return found

    @operation
    async def call_service(self, name: str, attribute: str, args: Any, kwargs: Any) -> object:
        """Call a service's sync method, while the worker blocks."""
        provider = provider_of(self._kernel.registry, name)
        if isinstance(service := provider.value, WorkerService):
            return await self._block_on(provider, service._call, attribute, args, kwargs)
        return self._method(name, attribute)(*args, **kwargs)

    @operation
    async def await_service(self, name: str, attribute: str, args: Any, kwargs: Any) -> object:
        """Call a service's async method."""
        return await self._method(name, attribute)(*args, **kwargs)

    def _method(self, name: str, attribute: str) -> Any:
        return getattr(ServiceHandle(self._kernel.registry, name), attribute)

    async def _block_on(
        self, provider: Entry[object], work: Callable[..., Awaitable[Any]], *args: object
    ) -> Any:
        """Call another worker while this one blocks, unless that one is blocked on this one."""
        mine, theirs = self._plugin.activation, provider.scope.activation
        awaited: Any = theirs
        while awaited and awaited is not mine:
            awaited = awaited.metadata.get(_WAITS_FOR)
        if awaited:
            raise HostError(
                f"{mine.owner} and {theirs.owner} would block each other with sync calls. Make the"
                ' methods of their services async, or set isolation = "none" for both.',
                kind="cycle",
            )
        mine.metadata[_WAITS_FOR] = theirs
        try:
            return await provider.scope.call(work, *args)
        finally:
            mine.metadata.pop(_WAITS_FOR, None)

"""Calling a method by name. The socket, the web app and plugins all come through here."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from .._errors import NotFound
from .._kernel.listeners import Listener
from .tables import METHODS

if TYPE_CHECKING:
    from .._events import Event
    from .._kernel.registry import Registry
    from .._kernel.scope import Scope
    from .bridge import RuntimeBridge
    from .signature import Params


class Caller(Protocol):
    """Whoever called a method. A method asks for it by annotating a parameter."""

    @property
    def name(self) -> str:
        """Who it is, as the audit record says it."""

    @property
    def bridge(self) -> RuntimeBridge:
        """A scope that closes when the caller goes away: the place for a subscription."""

    @property
    def congested(self) -> bool:
        """The caller is behind with reading. Send no more until `drained` returns."""

    def notify(self, method: str, params: Event) -> None:
        """Send a notification, without waiting."""

    async def drained(self) -> None: ...


class PluginCaller(Listener):
    """The `Caller` for a plugin that calls a method. Notifications go to its callback."""

    def __init__(self, bridge: RuntimeBridge, scope: Scope, callback: Callable[[Event], object]):
        super().__init__(scope, callback)
        self.bridge = bridge
        self.name = scope.activation.owner

    def notify(self, method: str, params: Event) -> None:
        self.send(params)


async def call_method(registry: Registry, name: str, params: Params, caller: Caller) -> Any:
    entry = await registry.find(METHODS, name)
    if entry is None:
        known = [method.name for method in registry.all(METHODS)]
        near = difflib.get_close_matches(name[:100], known, n=1)
        hint = f"Did you mean {near[0]}?" if near else "rpc.discover lists them all."
        raise NotFound(f"There is no method {name[:100]!r}. {hint}", kind="method_not_found")
    return await entry.scope.call(entry.value.bind(params, caller))

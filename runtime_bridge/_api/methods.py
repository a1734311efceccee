"""Calls an RPC method by name, for the socket, the web app and plugins alike."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from .._kernel.listeners import Listener
from ..protocol.errors import NotFound
from .tables import METHODS

if TYPE_CHECKING:
    from .._kernel.listeners import Event
    from .._kernel.registry import Registry
    from .._kernel.scope import Scope
    from .bridge import RuntimeBridge
    from .signature import Params


class Caller(Protocol):
    """The client or plugin that called a method. Annotate a parameter with it to receive it."""

    @property
    def name(self) -> str:
        """The caller's name in the audit record."""

    @property
    def bridge(self) -> RuntimeBridge:
        """A bridge that closes when the caller disconnects. Subscriptions belong here."""

    @property
    def congested(self) -> bool:
        """Whether the caller is behind with reading. If so, wait for `drained` before sending."""

    def notify(self, method: str, params: Event) -> None:
        """Send a notification, without waiting."""

    async def drained(self) -> None:
        """Wait until the caller has caught up."""


class PluginCaller(Listener):
    """The `Caller` for a plugin that calls a method. Notifications go to its callback."""

    def __init__(self, bridge: RuntimeBridge, scope: Scope, callback: Callable[[Event], object]):
        super().__init__(scope, callback)
        self.bridge = bridge
        self.name = scope.activation.owner

    def notify(self, method: str, params: Event) -> None:
        self.send(params)


async def call_method(registry: Registry, name: str, params: Params, caller: Caller) -> Any:
    """Validate `params`, and run the method in its owner's scope."""
    entry = await registry.find(METHODS, name)
    if entry is None:
        known = [method.name for method in registry.all(METHODS)]
        near = difflib.get_close_matches(name[:100], known, n=1)
        hint = f"Did you mean {near[0]}?" if near else "rpc.discover lists them all."
        raise NotFound(f"There is no method {name[:100]!r}. {hint}", kind="method_not_found")
    return await entry.scope.call(entry.value.bind(params, caller))

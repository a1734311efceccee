"""The hooks that a plugin may implement. Each may be sync or async, and take any of its arguments.

pluggy checks the implementations against these specs. It does not call them: they become registry
entries, so that they follow their generation like everything else.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pluggy

if TYPE_CHECKING:
    from .bridge import RuntimeBridge
    from .runtimes import TurnInfo
    from .surface import ToolCall
    from .tools import Action, Limits, ToolContext, Verdict

hookimpl = pluggy.HookimplMarker("hostd")
_hookspec = pluggy.HookspecMarker("hostd")


@dataclass(frozen=True, slots=True)
class Check:
    """One line of `hostd doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None


class HookSpecs:
    @_hookspec
    def hostd_setup(self, bridge: RuntimeBridge) -> None:
        """Acquire and register all that the plugin needs."""

    @_hookspec
    def hostd_resolve_call(
        self, bridge: RuntimeBridge, call: ToolCall, context: ToolContext
    ) -> ToolCall | None:
        """Before the gate looks a tool up: wait until it exists, or return the call that this one
        stands for, which passes the gate in its place. A `HostError` fails the call.
        """

    @_hookspec
    def hostd_verdict(self, bridge: RuntimeBridge, action: Action) -> Verdict | None:
        """Allow, ask about or deny a call, or say nothing. Raising or timing out denies."""

    @_hookspec
    def hostd_before_call(self, bridge: RuntimeBridge, action: Action, limits: Limits) -> None:
        """Act just before an allowed call runs. A `HostError` stops the call."""

    @_hookspec
    def hostd_instructions(self, bridge: RuntimeBridge, turn: TurnInfo) -> str | None:
        """Text to add to the model's instructions. Keep it stable, so that providers cache it."""

    @_hookspec
    def hostd_before_turn(self, bridge: RuntimeBridge, turn: TurnInfo) -> None:
        """Act before the runtime starts. A `HostError` fails the turn."""

    @_hookspec
    def hostd_doctor(self, bridge: RuntimeBridge) -> Sequence[Check] | None:
        """Check what the plugin depends on."""


@dataclass(frozen=True, slots=True)
class Hook:
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    bridge: RuntimeBridge

    def bind(self, arguments: Mapping[str, Any]) -> partial[Any]:
        available = {"bridge": self.bridge, **arguments}
        return partial(self.function, *(available[name] for name in self.parameters))


def checked_hooks(namespace: object, bridge: RuntimeBridge) -> list[tuple[str, Hook]]:
    """The `@hookimpl` functions of a module or object. A wrong name or argument raises."""
    checker = pluggy.PluginManager("hostd")
    checker.add_hookspecs(HookSpecs)
    checker.register(namespace, bridge.owner)
    checker.check_pending()
    return [
        (caller.name, Hook(implementation.function, implementation.argnames, bridge))
        for caller in checker.get_hookcallers(namespace) or ()
        for implementation in caller.get_hookimpls()
    ]

"""The hooks that a plugin may implement. Each may be sync or async, and take any of its arguments.

pluggy finds the implementations and checks them against these specs. It does not call them: they
become registry entries, so that they follow their generation like everything else.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import pluggy

from ..protocol.commands import CommandAlias
from ..protocol.errors import HostError
from .surface import Message, ToolCall
from .tools import Action, Limits, ToolContext, ToolOutput, Verdict

if TYPE_CHECKING:
    from .bridge import RuntimeBridge
    from .runtimes import CompactionInfo, TurnInfo

F = TypeVar("F", bound=Callable[..., Any])

hookimpl = pluggy.HookimplMarker("hostd")


@dataclass(frozen=True, slots=True)
class Check:
    """One line of `hostd doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None


@dataclass(frozen=True, slots=True)
class HookSpec:
    """How the implementations of one hook are run. Use it as a decorator in `HookSpecs`."""

    mode: Literal["collect", "chain", "notify"]
    """`collect` gathers every result, `chain` passes each to the next, `notify` ignores them."""
    timeout: float
    """Seconds for each implementation."""
    on_failure: Literal["stop", "stop_on_host_error", "report", "skip"]
    """`stop` raises, `report` gives the failure in place of a result, `skip` goes on without."""
    accepts: Callable[[object], bool] = lambda result: True
    """Whether a result other than None is valid. An invalid one is a failure."""
    chained: str = ""
    """The argument that a chain's result replaces."""
    skipped_kinds: tuple[str, ...] = ()
    """The kinds of `HostError` that `stop_on_host_error` skips."""

    def __call__(self, function: F) -> F:
        HOOK_SPECS[function.__name__] = self
        return pluggy.HookspecMarker("hostd")(function)


HOOK_SPECS: dict[str, HookSpec] = {}


def _is_call(result: object) -> bool:
    return isinstance(result, ToolCall)


def _are_aliases(result: object) -> bool:
    return isinstance(result, Sequence) and all(
        isinstance(each, dict)
        and all(isinstance(each.get(key), str) for key in CommandAlias.__required_keys__)
        for each in result
    )


def _is_verdict(result: object) -> bool:
    return isinstance(result, Verdict) and result.decision in ("allow", "ask", "deny")


def _is_output(result: object) -> bool:
    return isinstance(result, ToolOutput) and isinstance(result.text, str)


def _is_text(result: object) -> bool:
    return isinstance(result, str)


def _are_checks(result: object) -> bool:
    return isinstance(result, Sequence) and all(isinstance(each, Check) for each in result)


class HookSpecs:
    """Every hook, with its arguments and the way it runs."""

    @HookSpec("notify", timeout=60, on_failure="stop")
    def hostd_setup(self, bridge: RuntimeBridge) -> None:
        """Acquire and register all that the plugin needs. The loader runs it, for one plugin."""

    @HookSpec("chain", timeout=600, on_failure="stop", accepts=_is_call, chained="call")
    def hostd_resolve_call(
        self, bridge: RuntimeBridge, call: ToolCall, context: ToolContext
    ) -> ToolCall | None:
        """Before the gate looks a tool up: wait until it exists, or return the call that this one
        stands for. The gate judges the last call of the chain. Any failure fails the call.
        """

    @HookSpec("collect", timeout=10, on_failure="report", accepts=_is_verdict)
    def hostd_verdict(self, bridge: RuntimeBridge, action: Action) -> Verdict | None:
        """Allow, ask about or deny a call, or say nothing. Any failure denies."""

    @HookSpec("notify", timeout=120, on_failure="stop_on_host_error", skipped_kinds=("storage",))
    def hostd_before_call(
        self, bridge: RuntimeBridge, action: Action, limits: Limits, read_only: bool
    ) -> None:
        """Act just before an allowed call runs. A `HostError` stops the call.

        `limits` are the session's. `read_only` says that the sandbox lets this call write no file.
        """

    @HookSpec("chain", timeout=600, on_failure="stop", accepts=_is_output, chained="output")
    def hostd_after_call(
        self, bridge: RuntimeBridge, action: Action, output: ToolOutput, context: ToolContext
    ) -> ToolOutput | None:
        """Act after a tool ran, or replace its output before the model, the log or a client sees
        it. Any failure withholds the output.
        """

    @HookSpec("collect", timeout=10, on_failure="skip", accepts=_is_text)
    def hostd_instructions(self, bridge: RuntimeBridge, turn: TurnInfo) -> str | None:
        """Text to add to the model's instructions. Keep it stable, so that providers cache it."""

    @HookSpec(
        "collect", timeout=120, on_failure="stop_on_host_error", skipped_kinds=("scope_closed",)
    )
    def hostd_before_turn(self, bridge: RuntimeBridge, turn: TurnInfo) -> str | None:
        """Act before the runtime starts. Text that it returns follows the user's message.

        A `HostError` fails the turn. With the kind `denied`, the model never gets that message.
        """

    @HookSpec("collect", timeout=120, on_failure="stop_on_host_error", accepts=_is_text)
    def hostd_before_steering(
        self, bridge: RuntimeBridge, turn: TurnInfo, message: Message
    ) -> str | None:
        """Act before a running turn gets a message from the user. Text that it returns follows
        that message, and a `HostError` refuses it.
        """

    @HookSpec(
        "notify", timeout=600, on_failure="stop_on_host_error", skipped_kinds=("scope_closed",)
    )
    def hostd_before_compaction(self, bridge: RuntimeBridge, compaction: CompactionInfo) -> None:
        """Act before the history is summarised. A `HostError` keeps the history as it is."""

    @HookSpec("collect", timeout=600, on_failure="skip", accepts=_is_text)
    def hostd_after_compaction(
        self, bridge: RuntimeBridge, compaction: CompactionInfo, summary: str
    ) -> str | None:
        """Act when the summary has replaced the history. Text that it returns follows it."""

    @HookSpec(
        "collect",
        timeout=600,
        on_failure="stop_on_host_error",
        accepts=_is_text,
        skipped_kinds=("scope_closed",),
    )
    def hostd_after_turn(self, bridge: RuntimeBridge, turn: TurnInfo) -> str | None:
        """Act when the agent has answered. Text sends it back to work, at most five times a turn.

        A `HostError` fails the turn.
        """

    @HookSpec("notify", timeout=120, on_failure="skip")
    def hostd_turn_ending(self, bridge: RuntimeBridge, turn: TurnInfo) -> None:
        """Act after a turn's calls are gone, however it ends. `turn.finished` waits for this."""

    @HookSpec("collect", timeout=10, on_failure="skip", accepts=_are_aliases)
    def hostd_commands(self, bridge: RuntimeBridge, cwd: Path) -> Sequence[CommandAlias] | None:
        """Offer more names for the plugin's slash commands, to the sessions in a folder."""

    @HookSpec("collect", timeout=30, on_failure="report", accepts=_are_checks)
    def hostd_doctor(self, bridge: RuntimeBridge, env: Mapping[str, str]) -> Sequence[Check] | None:
        """Check what the plugin depends on. `env` is the caller's, or else the daemon's."""

    @HookSpec("collect", timeout=5, on_failure="report", accepts=_are_checks)
    def hostd_health(self, bridge: RuntimeBridge) -> Sequence[Check] | None:
        """Say what is known to be broken or off. It is called often, so it must start nothing."""


@dataclass(frozen=True, slots=True)
class Hook:
    """One plugin's implementation of a hook."""

    function: Callable[..., Any]
    bridge: RuntimeBridge | None
    """None for a hook in a worker, which has the bridge there."""
    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    rank: int
    """-1 for `tryfirst`, 1 for `trylast`, and otherwise 0."""
    sessions: Container[str] | None = None
    """If given, it is called only for the sessions with these ids, and their sub-agents."""

    def applies_to(self, lineage: Sequence[str]) -> bool:
        """Whether it is called for the last of a line of sessions. An empty line is no session."""
        sessions = self.sessions
        return sessions is None or not lineage or any(each in sessions for each in lineage)

    def bind(self, arguments: Mapping[str, Any]) -> partial[Any]:
        """The function, with those of the hook's arguments that it takes."""
        available = {"bridge": self.bridge, **arguments}
        keywords = {name: available[name] for name in self.keywords}
        return partial(self.function, *(available[name] for name in self.positional), **keywords)


class _Checker(pluggy.PluginManager):
    """Refuses a misplaced hook, and skips the names that hold none, since each lookup is slow."""

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> pluggy.HookspecOpts | None:
        return super().parse_hookspec_opts(module_or_class, name) if name in HOOK_SPECS else None

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        if name.startswith("__"):
            return None
        if (options := super().parse_hookimpl_opts(plugin, name)) is None:
            _refuse_if_meant_as_hook(name, inspect.getattr_static(plugin, name, None))
        return options


def checked_hooks(namespace: object, bridge: RuntimeBridge) -> list[tuple[str, Hook]]:
    """The `@hookimpl` functions of a module or object, each hook's in pluggy's calling order.

    Raises for any that would not run as it is written.
    """
    checker = _Checker("hostd")
    checker.add_hookspecs(HookSpecs)
    checker.register(namespace, bridge.owner)
    checker.check_pending()
    return [
        (name, _checked_hook(name, implementation, bridge))
        for name in HOOK_SPECS
        for implementation in reversed(getattr(checker.hook, name).get_hookimpls())
    ]


def _refuse_if_meant_as_hook(name: str, value: object) -> None:
    """For an attribute that pluggy passes over, since a guard must not be dropped in silence."""
    value = value.fget if isinstance(value, property) else value
    marked = inspect.getattr_static(value, "hostd_impl", None) is not None
    if marked or (name in HOOK_SPECS and value is not None):
        raise HostError(
            f"{name} would never be called. A hook is a plain function or method, with @hookimpl"
            " as its outermost decorator."
        )


def _checked_hook(name: str, implementation: pluggy.HookImpl, bridge: RuntimeBridge) -> Hook:
    function = implementation.function
    subject = f"The {name} hook {function.__name__}"
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise HostError(
            f"{subject} yields, and hostd supports neither wrapper=True nor hookwrapper=True."
            " Return the result instead, and set the order with tryfirst or trylast."
        )
    if implementation.tryfirst and implementation.trylast:
        raise HostError(f"{subject} has both tryfirst and trylast. Remove one.")
    # pluggy lists only the required positional parameters; the others are passed by keyword.
    signature = inspect.signature(function)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    offered = list(inspect.signature(getattr(HookSpecs(), name)).parameters)
    positional = implementation.argnames
    keywords = tuple(
        each
        for each in offered
        if each not in positional and (takes_all or each in signature.parameters)
    )
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError as error:
        raise HostError(
            f"{subject} cannot be called: {error}. It may take: {', '.join(offered)}."
        ) from None
    rank = implementation.trylast - implementation.tryfirst
    return Hook(function, bridge, positional, keywords, rank)

"""Runs every plugin's implementations of a hook, in the way that the hook's spec declares."""

import traceback
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio
import structlog

from runtime_bridge import HostError
from runtime_bridge.kernel import HOOK_SPECS, HOOKS, Entry, Hook, HookSpec, Registry, describe


@dataclass(frozen=True, slots=True)
class HookResult:
    """What one implementation returned, or why it failed."""

    owner: str
    value: Any = None
    failure: str | None = None


async def call_hooks(
    registry: Registry,
    name: str,
    mask: Callable[[str], str],
    lineage: Sequence[str] = (),
    /,
    **arguments: object,
) -> list[HookResult]:
    """Run a hook, and return the results other than None. A chain's outcome is its last result.

    `lineage` has the ids of the session that it is about, and of those above that.
    Each failure is logged through `mask`. One that stops the hook is raised as a `HostError`.
    """
    spec, results = HOOK_SPECS[name], []
    async for hook in _in_order(registry, name):
        if not hook.value.applies_to(lineage):
            continue
        owner = hook.scope.activation.owner
        try:
            value = await _call(hook, spec, arguments)
        except Exception as error:
            log = structlog.get_logger().bind(hook=name, owner=owner)
            if isinstance(error, HostError) and _stops(spec, error):
                log.warning("hook failed", cause=mask(str(error)))  # a refusal, and not a bug
                raise
            log.error("hook failed", exception=mask("".join(traceback.format_exception(error))))
            failure = mask(f"The {name} hook of {owner} failed: {describe(error)}")
            if spec.on_failure == "stop":
                raise HostError(failure, kind="plugin_failed") from None
            if spec.on_failure == "report":
                results.append(HookResult(owner, failure=failure))
            continue
        if value is not None and spec.mode != "notify":
            results.append(HookResult(owner, value))
            if spec.mode == "chain":
                arguments[spec.chained] = value
    return results


def has_hooks(registry: Registry, name: str, lineage: Sequence[str]) -> bool:
    """Whether any plugin implements a hook for a session, even one that is restarting."""
    held = registry.held(HOOKS, name)
    hooks = [*registry.all(HOOKS, name), *(held[:1] if held else ())]
    return any(hook.value.applies_to(lineage) for hook in hooks)


async def _call(hook: Entry[Hook], spec: HookSpec, arguments: dict[str, object]) -> object:
    with anyio.move_on_after(spec.timeout):
        value: object = await hook.scope.call(hook.value.bind(arguments))
        if value is not None and not spec.accepts(value):
            raise TypeError(f"it returned an invalid result, of type {type(value).__name__}")
        return value
    raise TimeoutError(f"no answer within {spec.timeout:g} s")


def _stops(spec: HookSpec, error: HostError) -> bool:
    if error.kind == "plugin_crashed":  # a failure, and not the hook's own decision to stop
        return spec.on_failure == "stop"
    stopping = spec.on_failure in ("stop", "stop_on_host_error")
    return stopping and error.kind not in spec.skipped_kinds


async def _in_order(registry: Registry, name: str) -> AsyncIterator[Entry[Hook]]:
    """`tryfirst` first and `trylast` last. Ties go by plugin name, which no reload changes."""
    called: set[Entry[Hook]] = set()
    finished: set[tuple[int, str]] = set()  # places, whichever generation fills them now
    while True:  # look again each time: a reload may replace those that are still to come
        await registry.find(HOOKS, name)
        uncalled = (hook for hook in registry.all(HOOKS, name) if hook not in called)
        waiting = [hook for hook in uncalled if _place(hook) not in finished]
        if not waiting:
            return
        hook = min(waiting, key=_place)
        called.add(hook)
        if list(map(_place, waiting)).count(_place(hook)) == 1:
            finished.add(_place(hook))
        yield hook


def _place(hook: Entry[Hook]) -> tuple[int, str]:
    return hook.value.rank, hook.scope.activation.owner

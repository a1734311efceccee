"""What happens between a worker's crash and its restart."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

import anyio

from runtime_bridge import HostError
from runtime_bridge.kernel import HOOK_SPECS, HOOKS, LISTENERS, Entry, Resource, Scope

MAX_RESTARTS = 5
WINDOW = 600.0
FIRST_DELAY = 0.1


class RestartBudget:
    """Allows a few restarts within a window of time, each after twice the delay of the last."""

    def __init__(self) -> None:
        self._restarts: deque[float] = deque()

    def take(self) -> float | None:
        """Return the seconds to wait before the next restart, or None if there are no more."""
        now = anyio.current_time()
        while self._restarts and self._restarts[0] < now - WINDOW:
            self._restarts.popleft()
        if len(self._restarts) >= MAX_RESTARTS:
            return None
        self._restarts.append(now)
        return FIRST_DELAY * 2.0 ** (len(self._restarts) - 1)


def stand_in_for_guards(parent: Scope, dead: Scope, name: str) -> Scope:
    """Return a scope with a failing hook for each of `dead`'s whose failure stops something.

    Otherwise a call that the plugin would have denied would run because the plugin crashed.
    """

    def fail() -> NoReturn:
        raise HostError(
            f"The plugin {name} checks calls, and is down after a crash. `hostd plugin list` says"
            f" why. Reload it, or go on without it: `hostd plugin unload {name}`.",
            kind="plugin_failed",
        )

    generations = parent.kernel.generations
    scope = generations.activate(parent, f"plugin:{name} (down)")
    for hook in _entries(dead, HOOKS.kind):
        if HOOK_SPECS[hook.name].on_failure in ("stop", "report"):
            failing = replace(hook.value, function=fail, positional=(), keywords=())
            parent.kernel.registry.add(scope, HOOKS, hook.name, failing, hook.site)
    generations.publish(scope)
    return scope


def withdraw_callbacks(dead: Scope) -> list[Resource]:
    """Withdraw a dead generation's hooks and listeners. Return the entries whose callers wait."""
    hooks = list(_entries(dead, HOOKS.kind))
    for entry in (*hooks, *_entries(dead, LISTENERS.kind)):
        entry.release()
    return [*dead.walk(), *(hook for hook in hooks if HOOK_SPECS[hook.name].on_failure == "stop")]


def _entries(scope: Scope, kind: str) -> Iterator[Entry[Any]]:
    return (held for held in list(scope.walk()) if isinstance(held, Entry) and held.kind == kind)

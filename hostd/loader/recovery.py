"""What happens while a plugin is down: its guards fail, its events wait, and it is restarted."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, TypedDict

import anyio

from runtime_bridge import HostError
from runtime_bridge.kernel import (
    HOOK_SPECS,
    HOOKS,
    LISTENERS,
    Entry,
    Hook,
    Listener,
    Resource,
    Scope,
)

MAX_RESTARTS = 5
WINDOW = 600.0
FIRST_DELAY = 0.1
GUARD_HOOKS = ("hostd_resolve_call", "hostd_verdict", "hostd_after_call")
"""The hooks whose failure stops a call or withholds its result."""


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


class HeldEvents:
    """Takes the place of a generation's listeners, and keeps their events for the next one."""

    def __init__(self, parent: Scope, old: Scope) -> None:
        self._scope = parent.child(f"events for {old.name}")
        self._queues: dict[tuple[str, int], Listener] = {}
        for place, entry in _listeners(old):
            queue = self._queues[place] = Listener(self._scope, entry.value.callback, entry.site)
            queue.paused, queue.owner = True, entry.value.owner
            parent.kernel.registry.add(self._scope, LISTENERS, entry.name, queue, entry.site)
            entry.value.pass_backlog(queue)
            entry.release()

    def release(self, new: Scope | None) -> None:
        """Stop holding events. Those so far go to the listeners of `new`, if there is one."""
        for place, entry in _listeners(new) if new else ():
            if queue := self._queues.get(place):
                queue.pass_backlog(entry.value)
        self._scope.release()


def _listeners(scope: Scope) -> Iterator[tuple[tuple[str, int], Entry[Listener]]]:
    """Yield each listener with its event type and its number among those of that type."""
    counts: Counter[str] = Counter()
    for entry in _entries(scope, LISTENERS.kind):
        counts[entry.name] += 1
        yield (entry.name, counts[entry.name]), entry


class Guard(TypedDict):
    """A worker's hook whose failure stops something, as data that outlasts the worker."""

    hook: str
    sessions: list[str] | None
    site: str


def guards_in(scope: Scope) -> list[Guard]:
    """Return the guards that a worker's generation has, or those that a scope stands in for."""
    return [
        Guard(
            hook=each.name,
            sessions=None if each.value.sessions is None else sorted(each.value.sessions),
            site=each.site,
        )
        for each in _entries(scope, HOOKS.kind)
        if HOOK_SPECS[each.name].on_failure in ("stop", "report")
    ]


def guard_hooks_in(scope: Scope) -> set[str]:
    """Return which of `GUARD_HOOKS` a generation implements, for any session."""
    return {each.name for each in _entries(scope, HOOKS.kind)}.intersection(GUARD_HOOKS)


def stand_in_for(guards: Iterable[Guard], scope: Scope, name: str) -> None:
    """Add a failing hook to `scope` for each guard that it does not stand in for yet.

    Otherwise a call that the plugin would have denied would run because the plugin is down.
    """

    def fail() -> NoReturn:
        raise HostError(
            f"The plugin {name} checks calls, and is down. `hostd plugin list` says why."
            f" Repair it and run `hostd plugin reload {name}`, or go on without it:"
            f" `hostd plugin disable {name}`.",
            kind="plugin_failed",
        )

    present = guards_in(scope)
    for guard in guards:
        if guard not in present:
            failing = Hook(fail, None, (), (), 0, guard["sessions"])
            scope.kernel.registry.add(scope, HOOKS, guard["hook"], failing, guard["site"])


def withdraw_hooks(dead: Scope) -> list[Resource]:
    """Withdraw a dead generation's hooks. Return the entries whose callers wait."""
    hooks = list(_entries(dead, HOOKS.kind))
    for entry in hooks:
        entry.release()
    return [*dead.walk(), *(hook for hook in hooks if HOOK_SPECS[hook.name].on_failure == "stop")]


def _entries(scope: Scope, kind: str) -> Iterator[Entry[Any]]:
    return (held for held in list(scope.walk()) if isinstance(held, Entry) and held.kind == kind)

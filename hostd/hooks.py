"""Calls each plugin's implementation of a hook, in that plugin's scope."""

from collections.abc import AsyncIterator
from typing import Any

import anyio

from runtime_bridge.kernel import HOOKS, Entry, Hook, Registry

TIMEOUT = 10.0


async def call_hooks(
    registry: Registry, name: str, *, timeout: float = TIMEOUT, **arguments: object
) -> AsyncIterator[tuple[str, Any]]:
    """Each owner with its result, or with the exception that it raised or timed out with."""
    called: set[Entry[Hook]] = set()
    heard: set[str] = set()  # the owners that are through, whichever generation they have now
    while True:  # look again each time: a reload may replace those that are still to come
        await registry.find(HOOKS, name)
        uncalled = (hook for hook in registry.all(HOOKS, name) if hook not in called)
        waiting = [hook for hook in uncalled if _owner(hook) not in heard]
        if not waiting:
            return
        hook = min(waiting, key=_owner)
        called.add(hook)
        if list(map(_owner, waiting)).count(_owner(hook)) == 1:
            heard.add(_owner(hook))
        result: object = TimeoutError(f"no answer within {timeout:g} s")
        with anyio.move_on_after(timeout):
            try:
                result = await hook.scope.call(hook.value.bind(arguments))
            except Exception as error:
                result = error
        yield _owner(hook), result


def _owner(hook: Entry[Hook]) -> str:
    return hook.scope.activation.owner

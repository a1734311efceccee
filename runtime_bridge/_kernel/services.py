"""Services: objects that one owner provides and others use, across the provider's reloads."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ..protocol import ServiceWaiting
from ..protocol.errors import HostError, NotFound
from .registry import Entry, Registry, Table
from .resource import Resource
from .scope import Scope
from .tasks import maybe_await

SERVICES: Table[object] = Table("service")


class ServiceHandle:
    """A proxy for a service, which looks up the current provider at each use."""

    def __init__(self, registry: Registry, name: str) -> None:
        self.__registry = registry
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        member = getattr(provider_of(self.__registry, self.__name).value, attribute)
        return partial(self.__invoke, attribute) if callable(member) else member

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        service = provider_of(self.__registry, self.__name).value
        return self.__invoke(None if inspect.isroutine(service) else "__call__", *args, **kwargs)

    def __invoke(self, attribute: str | None, /, *args: Any, **kwargs: Any) -> Any:
        provider, method = self.__method(attribute)
        if inspect.iscoroutinefunction(method):
            return self.__invoke_async(attribute, args, kwargs)
        if provider.ended:  # only an async call can wait for the restart
            raise _missing(self.__name)
        result = provider.scope.context().run(method, *args, **kwargs)
        if inspect.iscoroutine(result):  # an async function behind a lambda or a decorator
            return provider.scope.call(maybe_await, result)
        return result

    async def __invoke_async(self, attribute: str | None, args: Any, kwargs: Any) -> Any:
        await self.__registry.find(SERVICES, self.__name)
        provider, method = self.__method(attribute)
        return await provider.scope.call(partial(method, *args, **kwargs))

    def __method(self, attribute: str | None) -> tuple[Entry[object], Any]:
        provider = provider_of(self.__registry, self.__name)
        return provider, getattr(provider.value, attribute) if attribute else provider.value


def provider_of(registry: Registry, name: str) -> Entry[object]:
    """Return a service's entry, or the last one while its provider restarts."""
    if provider := registry.get(SERVICES, name):
        return provider
    if held := registry.held(SERVICES, name):
        return held[0]
    raise _missing(name)


def _missing(name: str) -> NotFound:
    return NotFound(
        f"No plugin provides the service {name!r} now. Load the one that does.",
        kind="service_missing",
    )


class ServiceWait(Resource):
    """A `require` that has no provider yet. The census and the plugin's state show it."""

    def __init__(self, scope: Scope, name: str) -> None:
        super().__init__(scope, "wait", name)
        self.changed = asyncio.Event()

    def release(self) -> None:
        self.changed.set()
        self._end()


class Services:
    """Lets a scope wait for a service, and refuses waits that would deadlock."""

    def __init__(
        self, root: Scope, registry: Registry, emit: Callable[[ServiceWaiting], None]
    ) -> None:
        self._root = root
        self._registry = registry
        self._emit = emit

    async def require(self, scope: Scope, name: str) -> ServiceHandle:
        """Wait until a service is provided, and return a handle on it."""
        scope.ensure_open()
        if self._registry.get(SERVICES, name) is None:
            wait = ServiceWait(scope, name)
            scope.register(wait)
            watch = self._registry.watch(scope, SERVICES, wait.changed.set)
            self._emit({"type": "service.waiting", "owner": scope.activation.owner})
            try:
                while self._registry.get(SERVICES, name) is None:
                    scope.ensure_open()
                    self._refuse_cycle(scope.activation.owner)
                    await wait.changed.wait()
                    wait.changed.clear()
            finally:
                watch.release()
                wait.release()
        return ServiceHandle(self._registry, name)

    def _refuse_cycle(self, first: str) -> None:
        """Follow the chain of setups that wait for each other, and raise if it returns to `first`.

        A service is expected from the owner that has claimed it, or else the plugin of that name.
        """
        waits = {
            wait.scope.activation.owner: wait.name
            for wait in self._root.walk()
            if isinstance(wait, ServiceWait)
            and not (wait.scope.activation.published or wait.scope.activation.retired)
        }
        owner = first
        chain = []
        while owner in waits:
            name = waits.pop(owner)
            chain.append(f"{owner} waits for {name!r}")
            claims = self._registry.claims(SERVICES, name)
            owner = claims[0].scope.activation.owner if claims else f"plugin:{name}"
            if owner == first and (claims or len(chain) > 1):
                raise HostError(
                    f"Plugins wait for each other in a cycle: {', '.join(chain)}. Make one of them"
                    " require its service in a task, after setup.",
                    kind="cycle",
                )

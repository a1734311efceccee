"""Services: typed objects that one owner provides and others use, across the provider's reloads."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import Any

from .._api.tables import SERVICES
from .._errors import HostError, NotFound
from .registry import Entry
from .resource import Resource
from .scope import Scope
from .tasks import resolved


class ServiceHandle:
    """Stands in for a service, and finds the current one at each use."""

    def __init__(self, user: Scope, name: str) -> None:
        self.__registry = user.kernel.registry
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        member = getattr(self.__provider().value, attribute)
        return partial(self.__invoke, attribute) if callable(member) else member

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        service = self.__provider().value
        return self.__invoke(None if inspect.isroutine(service) else "__call__", *args, **kwargs)

    def __invoke(self, attribute: str | None, /, *args: Any, **kwargs: Any) -> Any:
        provider, method = self.__method(attribute)
        if inspect.iscoroutinefunction(method):
            return self.__invoke_async(attribute, args, kwargs)
        if provider.ended:  # only an async call can wait for the restart
            raise self.__missing()
        result = provider.scope.context().run(method, *args, **kwargs)
        if inspect.iscoroutine(result):  # an async function behind a lambda or a decorator
            return provider.scope.call(resolved, result)
        return result

    async def __invoke_async(self, attribute: str | None, args: Any, kwargs: Any) -> Any:
        await self.__registry.find(SERVICES, self.__name)
        provider, method = self.__method(attribute)
        return await provider.scope.call(partial(method, *args, **kwargs))

    def __method(self, attribute: str | None) -> tuple[Entry[object], Any]:
        provider = self.__provider()
        return provider, getattr(provider.value, attribute) if attribute else provider.value

    def __provider(self) -> Entry[object]:
        if provider := self.__registry.get(SERVICES, self.__name):
            return provider
        if held := self.__registry.held(SERVICES, self.__name):
            return held[0]
        raise self.__missing()

    def __missing(self) -> NotFound:
        return NotFound(
            f"No plugin provides the service {self.__name!r} now. Load the one that does.",
            kind="service_missing",
        )


class Wait(Resource):
    """A `require` that has no provider yet, as the census and the plugin's state show it."""

    def __init__(self, scope: Scope, name: str) -> None:
        super().__init__(scope, "wait", name)
        self.changed = asyncio.Event()

    def release(self) -> None:
        self.changed.set()
        self._end()


async def require(scope: Scope, name: str) -> ServiceHandle:
    scope.ensure_open()
    registry = scope.kernel.registry
    if registry.get(SERVICES, name) is None:
        wait = Wait(scope, name)
        scope.register(wait)
        watch = registry.watch(scope, SERVICES, wait.changed.set)
        scope.kernel.emit({"type": "service.waiting", "owner": scope.activation.owner})
        try:
            while registry.get(SERVICES, name) is None:
                scope.ensure_open()
                _refuse_cycle(scope, name)
                await wait.changed.wait()
                wait.changed.clear()
        finally:
            watch.release()
            wait.release()
    return ServiceHandle(scope, name)


def _refuse_cycle(scope: Scope, name: str) -> None:
    """Follow who waits for whom. A service is expected from its claimant, or its namesake."""
    kernel = scope.kernel
    waits = {
        wait.scope.activation.owner: wait.name
        for wait in kernel.root.walk()
        if isinstance(wait, Wait)
        and not (wait.scope.activation.published or wait.scope.activation.retired)
    }
    me = owner = scope.activation.owner
    chain = []
    while owner in waits:
        name = waits.pop(owner)
        chain.append(f"{owner} waits for {name!r}")
        claims = kernel.registry.claims(SERVICES, name)
        owner = claims[0].scope.activation.owner if claims else f"plugin:{name}"
        if owner == me and (claims or len(chain) > 1):
            raise HostError(
                f"A cycle of waits: {', '.join(chain)}. Let one of them require its service in a"
                " task, after setup.",
                kind="cycle",
            )

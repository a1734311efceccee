"""Services across processes. One that a worker provides takes and returns only data."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self

from .._kernel.registry import Registry
from .._kernel.services import SERVICES, ServiceHandle
from . import codec
from .link import ROOT, Link
from .remote import kind_of


def look_up(service: object, attribute: str) -> tuple[str, object]:
    """Return how a service's member is used and, unless it is a function, its value."""
    member = _member(service, attribute)
    return kind_of(member), None if callable(member) else member


def _member(service: object, attribute: str) -> Any:
    if attribute == "__call__":
        return service
    if attribute.startswith("_"):
        raise AttributeError(f"{attribute} is private to the service's own process")
    return getattr(service, attribute)


@dataclass(frozen=True, slots=True)
class WorkerService:
    """What the Host's registry holds for a service that a worker provides.

    Code in the Host can use only its async methods, since the Host never blocks for a worker.
    """

    _asynchronous: frozenset[str]
    _look_up: Callable[[str], Awaitable[tuple[str, object]]]
    _call: Callable[[str, Any, Any], Awaitable[Any]]

    @classmethod
    def of(cls, service: object) -> Self:
        """Wrap a service, in the worker that provides it."""

        async def find(attribute: str) -> tuple[str, object]:
            codec.encode(found := look_up(service, attribute))
            return found

        async def call(attribute: str, args: Any, kwargs: Any) -> object:
            codec.encode((args, kwargs))  # raises unless it is all data
            result = (member := _member(service, attribute))(*args, **kwargs)
            if kind_of(member) == "async":
                result = await result
            if not inspect.isawaitable(result):
                codec.encode(result)
            return result

        names = [name for name in dir(service) if not name.startswith("_")]
        members = {name: inspect.getattr_static(service, name, None) for name in names}
        members = {name: getattr(each, "__func__", each) for name, each in members.items()}
        members["__call__"] = service
        return cls(frozenset(n for n in members if kind_of(members[n]) == "async"), find, call)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__call__":
            raise AttributeError(attribute)
        if attribute not in self._asynchronous:
            raise codec.cannot_cross(f"The service's member {attribute!r}, which is not async,")

        async def method(*args: object, **kwargs: object) -> object:
            return await self._call(attribute, args, kwargs)

        return method


class RemoteService:
    """What `require` returns in a worker. Like any handle, it finds the provider at each use."""

    def __init__(self, link: Link, registry: Registry, name: str) -> None:
        self.__link = link
        self.__registry = registry
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        link, name = self.__link, self.__name
        if self.__registry.get(SERVICES, name):  # the plugin's own
            return getattr(ServiceHandle(self.__registry, name), attribute)

        async def call(*args: object, **kwargs: object) -> object:
            return await link.ask("await_service", name, attribute, args, kwargs)

        def block(*args: object, **kwargs: object) -> object:
            return link.block(ROOT, "call_service", ((name, attribute, args, kwargs), {}))

        kind, value = link.block(ROOT, "look_up_service", ((name, attribute), {}))
        return {"async": call, "sync": block}.get(kind, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)

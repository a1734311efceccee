"""Lets a method be declared once, and be blocking on one client and async on the other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

if TYPE_CHECKING:
    from ._async import Client
    from ._sync import SyncClient

P = ParamSpec("P")
R = TypeVar("R")


class Request(Generic[R]):
    """A call whose result is an `R`. A parameter that is None is left to the Host's default."""

    def __init__(self, method: str, /, **params: object) -> None:
        self.method = method
        self.params = {name: value for name, value in params.items() if value is not None}


class remote(Generic[P, R]):
    """Turns a method that builds a `Request` into one that makes it."""

    def __init__(self, build: Callable[Concatenate[Any, P], Request[R]]) -> None:
        @functools.wraps(build)
        def method(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            request = build(client, *args, **kwargs)
            return client.call(request.method, request.params)

        self._method = method

    @overload
    def __get__(self, client: SyncClient, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Client, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._method.__get__(client, owner)


def rpc(method: str) -> Callable[[Callable[Concatenate[Any, P], R]], remote[P, R]]:
    """Turn a signature into a call of `method`. Its keyword arguments are sent as they are."""

    def declare(signature: Callable[Concatenate[Any, P], R]) -> remote[P, R]:
        @functools.wraps(signature)
        def build(client: Any, /, *args: P.args, **params: P.kwargs) -> Request[R]:
            signature(client, *args, **params)  # raises TypeError for a wrong argument
            request: Request[R] = Request(method)
            request.params = params  # None is sent as null, which some methods require
            return request

        return remote(build)

    return declare

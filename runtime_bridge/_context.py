"""Which scope the running code belongs to. It is how two Hosts in one process stay apart."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._scope import Scope

current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
"""The scope whose code is running. A call into a plugin changes it."""

origin_scope: ContextVar[Scope | None] = ContextVar("origin_scope", default=None)
"""The scope that the work is done for. A call into a plugin keeps it."""


def running_as(scope: Scope) -> AbstractContextManager[None]:
    return setting(current_scope, scope)


@contextmanager
def setting(variable: ContextVar[Scope | None], scope: Scope) -> Iterator[None]:
    token = variable.set(scope)
    try:
        yield
    finally:
        with suppress(ValueError):  # an abandoned coroutine is closed from another context
            variable.reset(token)


def log_fields() -> dict[str, str]:
    """The scope of the running code, and the session and turn that it serves."""
    scope, origin = current_scope.get(), origin_scope.get()
    return {"scope": scope.path, **(origin or scope).labels} if scope else {}

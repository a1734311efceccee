"""Tracks which scope the running code belongs to, which also keeps two Hosts apart."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .scope import Scope

current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
"""The scope whose code is running. A call into a plugin changes it."""

origin_scope: ContextVar[Scope | None] = ContextVar("origin_scope", default=None)
"""The scope that the work is done for. A call into a plugin keeps it."""


@contextmanager
def set_during(variable: ContextVar[Scope | None], scope: Scope) -> Iterator[None]:
    """Set a context variable to `scope` for the length of a `with` block."""
    token = variable.set(scope)
    try:
        yield
    finally:
        with suppress(ValueError):  # an abandoned coroutine is closed from another context
            variable.reset(token)


def running_as(scope: Scope) -> AbstractContextManager[None]:
    """Make the code in a `with` block count as the code of `scope`."""
    return set_during(current_scope, scope)


def enter_scope(scope: Scope, origin: Scope | None = None) -> None:
    """Assign the current context to `scope` permanently. Call it through `Context.run`."""
    current_scope.set(scope)
    origin_scope.set(origin or scope)


def log_fields() -> dict[str, str]:
    """Return the running scope's path, and the session and turn that it works for."""
    scope, origin = current_scope.get(), origin_scope.get()
    return {"scope": scope.path, **(origin or scope).labels} if scope else {}

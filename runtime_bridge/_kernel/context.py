"""Which scope the running code belongs to. It is how two Hosts in one process stay apart."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .scope import Scope

current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
"""The scope whose code is running. A call into a plugin changes it."""

origin_scope: ContextVar[Scope | None] = ContextVar("origin_scope", default=None)
"""The scope that the work is done for. A call into a plugin keeps it."""


class Setting:
    """Gives a variable a value for one block. A generator would take four times as long."""

    def __init__(self, variable: ContextVar[Scope | None], scope: Scope) -> None:
        self._variable = variable
        self._scope = scope

    def __enter__(self) -> None:
        self._token = self._variable.set(self._scope)

    def __exit__(self, *_: object) -> None:
        try:  # noqa: SIM105
            self._variable.reset(self._token)
        except ValueError:
            pass  # an abandoned coroutine is closed from another context


def running_as(scope: Scope) -> Setting:
    return Setting(current_scope, scope)


def log_fields() -> dict[str, str]:
    """The scope of the running code, and the session and turn that it serves."""
    scope, origin = current_scope.get(), origin_scope.get()
    return {"scope": scope.path, **(origin or scope).labels} if scope else {}

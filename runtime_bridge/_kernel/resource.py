"""The base class of everything that a scope owns, so that one teardown can end it all."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .scope import Scope

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120


class Handle(Protocol):
    """Ends one resource before its scope closes. Both methods are idempotent."""

    def release(self) -> None:
        """Start to end the resource, without waiting."""

    async def aclose(self) -> object:
        """End the resource, and wait until it has ended."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A report about a resource that failed, leaked or did not end in time."""

    kind: str
    name: str
    site: str
    message: str
    abandoned: bool = False
    """It did not end in time, and the Host stopped waiting for it."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.site}): {self.message}"


class Resource:
    """Something that a scope owns and the census lists. Subclasses implement `release`.

    `site` is the `file:line` that acquired it.
    """

    def __init__(self, scope: Scope, kind: str, name: str, site: str | None = None) -> None:
        self.scope = scope
        self.kind = kind
        self.name = name
        self.site = site or calling_site()
        self.ended = False
        self._ended_event = asyncio.Event()

    def release(self) -> None:
        """Start to end it. This must lead to `_end` in bounded time, whatever the plugin does."""
        raise NotImplementedError

    async def aclose(self) -> object:
        """End it, and wait until it has ended."""
        self.release()
        await self.wait_ended()
        return None

    async def wait_ended(self) -> None:
        """Wait until it has ended, without asking it to."""
        await self._ended_event.wait()

    def has_grace_period(self) -> bool:
        """Return whether ending it includes a grace period, which may overlap with others'."""
        return False

    def poll(self) -> None:
        """Check whether it has ended, for a kind of resource that gets no notice of that."""

    def _end(self) -> None:
        self.ended = True
        self.scope.forget(self)
        self._ended_event.set()

    def _report(self, message: str, error: BaseException | None = None) -> None:
        self.scope.report(Problem(self.kind, self.name, self.site, message), error)


class HandleGroup:
    """One `Handle` for several resources."""

    def __init__(self, resources: Sequence[Resource]) -> None:
        self._resources = resources

    def release(self) -> None:
        for resource in self._resources:
            resource.release()

    async def aclose(self) -> None:
        self.release()
        for resource in self._resources:
            await resource.wait_ended()


def calling_site() -> str:
    """Return the `file:line` of the nearest caller outside this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE_FOLDER) and frame.f_back:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def defining_site(function: object) -> str | None:
    """Return the `file:line` where a function is defined, if it is written in Python."""
    code = getattr(function, "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def name_of(function: object) -> str:
    """Return a short name for a callable, for the census and for problem reports."""
    function = getattr(function, "func", function)  # see through functools.partial
    name: str = getattr(function, "__qualname__", type(function).__qualname__)
    return name.rpartition("<locals>.")[2]


def describe(error: BaseException) -> str:
    """Return an exception's type and message, looking inside a group that has only one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")

"""What a scope holds. All that is acquired is a `Resource`, so one teardown ends everything."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ._scope import Scope

DEADLINE = 5.0
"""Seconds that one step of a teardown may take."""

_KERNEL_FOLDER = os.path.dirname(__file__)  # noqa: PTH120


class Handle(Protocol):
    """Ends one thing before its scope does. Both methods are idempotent."""

    def release(self) -> None:
        """Start to end it."""

    async def aclose(self) -> object:
        """End it, and wait until it has ended."""


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that did not end cleanly."""

    kind: str
    name: str
    site: str
    message: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.site}): {self.message}"


class Resource:
    """Base of all that is in the census. `release` is the only thing that kinds do differently."""

    def __init__(self, scope: Scope, kind: str, name: str, site: str | None = None) -> None:
        self.scope = scope
        self.kind = kind
        self.name = name
        self.site = site or calling_site()
        self.ended = False
        self._waiters: asyncio.Event | None = None

    def release(self) -> None:
        """Start to end. Must lead to `_end` within a bounded time, whatever the plugin does."""
        raise NotImplementedError

    async def aclose(self) -> object:
        self.release()
        await self.wait_ended()
        return None

    async def wait_ended(self) -> None:
        if not self.ended:
            self._waiters = self._waiters or asyncio.Event()
            await self._waiters.wait()

    def holds_process(self) -> bool:
        return False

    def _end(self) -> None:
        self.ended = True
        self.scope.forget(self)
        if self._waiters:
            self._waiters.set()

    def _report(self, message: str, error: BaseException | None = None) -> None:
        self.scope.report(Problem(self.kind, self.name, self.site, message), error)


class Several:
    """One handle on several resources."""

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
    """`file:line` of the nearest caller outside this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_KERNEL_FOLDER) and frame.f_back:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def defining_site(function: object) -> str | None:
    code = getattr(function, "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # see through functools.partial
    name: str = getattr(function, "__qualname__", type(function).__qualname__)
    return name.rpartition("<locals>.")[2]

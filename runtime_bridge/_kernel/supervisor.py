"""What all the scopes of one Host share: the event loop, the deadline and the problem handler."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .resource import Problem
    from .scope import Scope

    OnProblem = Callable[[Scope, Problem, BaseException | None], None]

DEADLINE = 5.0
"""The default number of seconds that one step of a teardown may take."""


class Supervisor:
    """Runs the kernel's own callbacks, in a context that belongs to no plugin.

    A callback normally inherits the context of the code that scheduled it. It would then count as
    that plugin's work, and keep the plugin in memory.
    """

    def __init__(self, context: Context, deadline: float, on_problem: OnProblem) -> None:
        self.loop = asyncio.get_running_loop()
        self.context = context
        self.deadline = deadline
        self.on_problem = on_problem

    def call_later(
        self, seconds: float, callback: Callable[..., object], *args: Any
    ) -> asyncio.TimerHandle:
        """Schedule a callback that no scope owns. The caller must cancel it when it ends."""
        return self.loop.call_later(seconds, callback, *args, context=self.context.copy())

    def add_reader(self, descriptor: int, callback: Callable[[], object]) -> None:
        """Call `callback` whenever `descriptor` is readable. The caller must remove the reader."""
        self.context.copy().run(self.loop.add_reader, descriptor, callback)

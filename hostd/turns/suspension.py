"""Holds a turn between two steps, and describes it so that another process can go on with it."""

import asyncio
from typing import Any, TypedDict

from runtime_bridge import Event

from ..sessions.state import ApprovalMode


class SuspendedTurn(TypedDict):
    """All of a turn that its session's log does not have."""

    session_id: str
    turn_id: str
    runtime: str
    model: str | None
    approvals: ApprovalMode
    input: Event
    output_schema: dict[str, Any] | None
    corrections: int
    grace: float | None
    begun: bool
    """Whether its runtime has run. If not, the turn starts from the beginning."""
    sub_agent: bool
    """Whether it works within a call of its parent's turn."""
    followed: bool
    """Whether a client had subscribed to its session."""
    client_tools: list[str]
    meter: dict[str, Any]
    handle: dict[str, Any]


class Pause:
    """Keeps one turn from its next step while a restart is being prepared."""

    def __init__(self) -> None:
        self.possible = False
        """Whether the turn could be suspended at its next `point`. If not, it passes."""
        self._waiting = 0
        self._released = asyncio.Event()
        self._released.set()

    @property
    def reached(self) -> bool:
        """Whether the turn is waiting at a `point`."""
        return self._waiting > 0

    def hold(self) -> None:
        self._released.clear()

    def release(self) -> None:
        self._released.set()

    async def point(self) -> None:
        """Wait for as long as the turn is held."""
        self._waiting += 1
        try:
            while self.possible and not self._released.is_set():
                await self._released.wait()
        finally:
            self._waiting -= 1

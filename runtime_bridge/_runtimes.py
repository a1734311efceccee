"""The contract between the Host and whatever does a turn's work."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ._events import ModelDelta, PlanUpdated, ToolDelta, Usage
from ._models import ModelRoute
from ._surface import Message, SurfaceItem, ToolCall, ToolResult
from ._tools import ApprovalPolicy, Effects, Limits, ToolSpec

if TYPE_CHECKING:
    from ._bridge import RuntimeBridge

TurnEvent: TypeAlias = ModelDelta | ToolDelta | PlanUpdated | Usage | Message


@dataclass(frozen=True, slots=True)
class Authorization:
    """The gate's last word on an action, after any approval."""

    allowed: bool
    reason: str = ""
    """Why not, in words for the model."""
    sandboxed: bool = True
    """False only if the action was allowed out of the sandbox."""


class TurnInfo(Protocol):
    """What hooks see of a turn."""

    @property
    def id(self) -> str: ...

    @property
    def session_id(self) -> str: ...

    @property
    def cwd(self) -> Path: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def approval_policy(self) -> ApprovalPolicy: ...

    @property
    def input(self) -> Message: ...

    @property
    def surface(self) -> Sequence[SurfaceItem]:
        """The history as it stands now. It includes `input`."""

    @property
    def compact(self) -> bool:
        """The model's window is small: keep prompts short."""


class Turn(TurnInfo, Protocol):
    """A turn as its runtime sees it."""

    @property
    def bridge(self) -> RuntimeBridge:
        """The turn's own scope, which closes when the turn ends."""

    @property
    def env(self) -> Mapping[str, str]:
        """The environment for commands: the client's, without provider keys."""

    @property
    def route(self) -> ModelRoute: ...

    @property
    def instructions(self) -> str:
        """All that goes after the runtime's own prompt: the sandbox, AGENTS.md, plugins' text."""

    def tools(self) -> Sequence[ToolSpec]:
        """The tools to offer the model now, in a stable order."""

    def take_steering(self) -> Sequence[Message]:
        """Put what the user said since the last call on the surface, and return it."""

    async def wait_for_steering(self) -> None:
        """Return once `take_steering` has something."""

    def emit(self, event: TurnEvent) -> None:
        """Report progress. A `Message` joins the surface; the last assistant one is the answer."""

    async def ask_model(self, instructions: str) -> Message:
        """Send the surface and the tools to the model; emit its deltas, usage and message."""

    async def call_tool(self, call: ToolCall) -> ToolResult:
        """Take a call, by name or alias, through the whole gate. A bad call is a failed result."""

    async def authorize(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Authorization:
        """Get the verdict, and any approval, for something that the runtime runs itself."""


Runtime: TypeAlias = Callable[[Turn], Awaitable[None]]
"""Does one turn's work, and returns when done. A `HostError` fails the turn with its message."""

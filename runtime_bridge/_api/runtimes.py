"""The contract between the Host and whatever does a turn's work."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from .._events import ModelDelta, PlanUpdated, ToolDelta, Usage
from .guard import Network
from .models import ModelRoute
from .surface import Message, SurfaceItem, ToolCall, ToolResult, ToolStatus
from .tools import ApprovalPolicy, Effects, Limits, ToolSpec

if TYPE_CHECKING:
    from .bridge import RuntimeBridge


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """The runtime runs a tool by itself. People get a card, and the model an observation."""

    call_id: str
    tool: str
    arguments: Mapping[str, Any]
    effects: Effects = field(default_factory=Effects)
    _: KW_ONLY
    card_only: bool = False
    """A remote harness keeps the history, so no observation is written."""


@dataclass(frozen=True, slots=True)
class ToolFinished:
    """Ends a `ToolStarted`. The Host ends those that are left when the turn does."""

    call_id: str
    status: ToolStatus
    output: str = ""
    _: KW_ONLY
    error: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)


TurnEvent: TypeAlias = (
    ModelDelta | ToolDelta | ToolStarted | ToolFinished | PlanUpdated | Usage | Message
)


@dataclass(frozen=True, slots=True)
class Authorization:
    """The gate's last word on an action, after any approval."""

    allowed: bool
    reason: str = ""
    """Why not, in words for the model."""
    _: KW_ONLY
    sandboxed: bool = True
    """False only if the action was allowed out of the sandbox."""
    network: Network = "none"
    """For a runtime that starts the command through the `sandbox` service."""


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

    @property
    def runtime(self) -> str: ...

    @property
    def gated(self) -> bool:
        """Its runtime takes all that it does through the gate first. Any other may act unasked."""


class Turn(TurnInfo, Protocol):
    """A turn as its runtime sees it."""

    @property
    def bridge(self) -> RuntimeBridge:
        """The turn's own scope, which closes when the turn ends."""

    @property
    def session_bridge(self) -> RuntimeBridge:
        """The session's scope, which closes when the session leaves memory."""

    @property
    def env(self) -> Mapping[str, str]:
        """The environment for commands: the client's, without provider keys."""

    @property
    def temp_dir(self) -> Path:
        """A folder of the session's own, which its commands can read and write."""

    @property
    def model(self) -> str | None:
        """The model that the user named, if any."""

    async def route(self) -> ModelRoute:
        """Where this turn's model requests go. A runtime with a model of its own never asks."""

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

    async def make_room(self) -> bool:
        """Compact the surface after the model refused it as too long. False if nothing shrank."""

    async def call_tool(self, call: ToolCall) -> ToolResult:
        """Take a call, by name or alias, through the whole gate. A bad call is a failed result."""

    def opens_sandbox(self, tool: str, effects: Effects) -> bool:
        """Whether the rules would let a command reach hosts, or run outside. It asks nobody.

        A runtime whose own sandbox cannot do that gives such a command to `call_tool`.
        """

    async def authorize(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Authorization:
        """Get the verdict, and any approval, for a `ToolStarted` that has not run yet."""


Runtime: TypeAlias = Callable[[Turn], Awaitable[None]]
"""Does one turn's work, and returns when done. A `HostError` fails the turn with its message."""


@dataclass(frozen=True, slots=True)
class DeclaredRuntime:
    """A runtime, with what `add_runtime` was told about it."""

    run: Runtime
    gated: bool
    keeps_history: bool

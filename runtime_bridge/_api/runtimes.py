"""The contract between the Host and a runtime, which does the work of a turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from .._process.executions import Judge
from .guard import SandboxSession
from .models import ModelRoute
from .network import GuardedNetwork, Network
from .surface import Message, SurfaceItem, ToolCall, ToolResult, ToolStatus
from .tools import ApprovalPolicy, Effects, Limits, ToolSpec
from .turn_events import ModelDelta, PlanUpdated, ToolDelta, Usage

if TYPE_CHECKING:
    from .bridge import RuntimeBridge


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """Reports a tool that the runtime runs itself. Clients and the surface record it."""

    call_id: str
    tool: str
    arguments: Mapping[str, Any]
    effects: Effects = field(default_factory=Effects)
    _: KW_ONLY
    card_only: bool = False
    """Whether only clients see it, and not the surface: for a harness with its own history."""


@dataclass(frozen=True, slots=True)
class ToolFinished:
    """Reports the end of a `ToolStarted`. The Host ends any that remain when the turn ends."""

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
    """The gate's final decision on an action, after any approval."""

    allowed: bool
    reason: str = ""
    """Why it was denied, written for the model."""
    _: KW_ONLY
    sandboxed: bool = True
    """False only if the action was allowed out of the sandbox."""
    network: Network = "none"
    """For a runtime that starts the command through the `sandbox` service."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CompactionInfo:
    """A compaction as hooks see it. The fields other than `trigger` are as in `TurnInfo`."""

    trigger: Literal["manual", "auto"]
    """`manual` if the user asked for it, and `auto` if a turn needs the room."""
    session_id: str
    session_bridge: RuntimeBridge
    cwd: Path
    limits: Limits
    env: Mapping[str, str]
    temp_dir: Path


@dataclass(frozen=True, slots=True, kw_only=True)
class HarnessGuard:
    """What to start a harness with, so that the rules hold also when it does not ask.

    It stays valid in the session's later turns, if each calls `Turn.guard_harness` again.
    """

    network: GuardedNetwork
    judge: Judge | None
    """None with full access, if no rule could stop a program."""
    session: SandboxSession
    admit_own_port: Callable[[int], None]
    """Names the one port on 127.0.0.1 at which the runtime serves its harness, past all rules."""


class TurnInfo(Protocol):
    """A turn as hooks see it."""

    @property
    def id(self) -> str:
        """The turn's id."""

    @property
    def session_id(self) -> str:
        """The id of the turn's session."""

    @property
    def cwd(self) -> Path:
        """The session's working folder."""

    @property
    def limits(self) -> Limits:
        """What the turn's actions may read and write."""

    @property
    def approval_policy(self) -> ApprovalPolicy:
        """When the user is asked to approve an action."""

    @property
    def input(self) -> Message:
        """The message that started the turn. For a runtime that is sent back, the one that did."""

    @property
    def surface(self) -> Sequence[SurfaceItem]:
        """The conversation as the model sees it now, including `input`."""

    @property
    def compact(self) -> bool:
        """Whether the model's context window is small, so that prompts should be short."""

    @property
    def runtime(self) -> str:
        """The name of the runtime that runs the turn."""

    @property
    def gated(self) -> bool:
        """Whether the runtime passes every action through the gate before it acts."""

    @property
    def answer(self) -> str:
        """The agent's last message in this turn, so far."""

    @property
    def sent_back(self) -> int:
        """How many times `hostd_after_turn` hooks have sent the agent back in this turn."""

    @property
    def resumed(self) -> bool:
        """Whether the turn began before a restart, so that its hooks have run once already."""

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
        """The session's temporary folder, which its commands can read and write."""

    @property
    def model(self) -> str | None:
        """The model that the user named, if any."""


class Turn(TurnInfo, Protocol):
    """A turn as its runtime sees it."""

    @property
    def results_filtered(self) -> bool:
        """Whether a `hostd_after_call` hook must see each result before the model does.

        If so, a runtime should use `call_tool` in place of its own tools.
        """

    @property
    def output_schema(self) -> Mapping[str, Any] | None:
        """The JSON Schema of the final answer. `instructions` has it, and the Host checks it."""

    @property
    def steps(self) -> int:
        """The model's replies since the runtime got its input or any steering, across restarts."""

    async def route(self) -> ModelRoute:
        """Return where this turn's model requests go. A runtime with its own model needs none."""

    @property
    def instructions(self) -> str:
        """The text to add after the runtime's prompt: the sandbox, AGENTS.md and plugins' text."""

    def tools(self) -> Sequence[ToolSpec]:
        """Return the tools to offer the model now, in a stable order."""

    def take_steering(self) -> Sequence[Message]:
        """Add the user's new messages to the surface, and return them."""

    async def wait_for_steering(self) -> None:
        """Wait until `take_steering` has a message to return."""

    def emit(self, event: TurnEvent) -> None:
        """Report progress. A `Message` joins the surface; the last assistant one is the answer."""

    async def ask_model(self, instructions: str) -> Message:
        """Send the surface and the tools to the model; emit its deltas, usage and message."""

    async def make_room(self) -> bool:
        """Compact the surface after the model found it too long. Return whether it shrank."""

    async def call_tool(self, call: ToolCall) -> ToolResult:
        """Run a call, by name or alias, through the gate. An invalid call gives a failed result.

        After a `ToolStarted` with the same id, the call stays an observation, and the Host ends it.
        """

    async def call_tools(self, calls: Sequence[ToolCall]) -> Sequence[ToolResult]:
        """Run a reply's calls as if in order. Those that only read run side by side."""

    def opens_sandbox(self, tool: str, effects: Effects) -> bool:
        """Return whether the rules let a command reach hosts or run unsandboxed. Nobody is asked.

        A runtime whose own sandbox cannot allow that passes such a command to `call_tool`.
        """

    def variable(self, name: str) -> str | None:
        """Return a variable of the client's environment, also one that `env` leaves out."""

    def stand_in(self, name: str, value: str, hosts: Sequence[str], header: str | None) -> str:
        """Return what to give a harness in place of a secret. Call it before `guard_harness`.

        The proxy swaps it toward `hosts`, in `Authorization` or `header`, for the whole session.
        """

    def guard_harness(self, model_hosts: Sequence[str]) -> HarnessGuard:
        """Return the guard for a process that acts by itself. `model_hosts` need no rule."""

    async def authorize(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Authorization:
        """Get the verdict, and any approval, for a `ToolStarted` that has not run yet."""


Runtime: TypeAlias = Callable[[Turn], Awaitable[None]]
"""A function that does one turn's work. A `HostError` fails the turn with its message."""


@dataclass(frozen=True, slots=True)
class DeclaredRuntime:
    """A runtime, with the options that were passed to `add_runtime`."""

    run: Runtime
    gated: bool
    keeps_history: bool
    in_process: bool
    resumable: bool

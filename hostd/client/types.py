"""The JSON that the Host sends and takes, as types. Objects may carry more fields than these."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Params: TypeAlias = Mapping[str, Any] | list[Any]
Command: TypeAlias = list[str] | str
Decision: TypeAlias = Literal["allow", "allow_session", "allow_always", "deny"]
ToolStatus: TypeAlias = Literal["completed", "failed", "denied", "interrupted", "unknown"]


class Notification(TypedDict):
    method: str
    params: dict[str, Any]


class HostInfo(TypedDict):
    version: str
    build: str
    pid: int
    home: str
    started: str
    busy: bool
    wants_environment: bool
    turns: int
    clients: int
    warnings: list[str]


class Resource(TypedDict):
    kind: str
    name: str
    owner: str
    site: str


class Resources(TypedDict):
    counts: dict[str, int]
    items: list[Resource]


class Plugin(TypedDict):
    name: str
    state: str
    generation: int | None


class Plugins(TypedDict):
    plugins: list[Plugin]


class Problems(TypedDict):
    problems: list[str]


class Model(TypedDict):
    provider: str
    model: str
    context_window: int | None
    notice: str | None
    consent: str | None


class SessionSettings(TypedDict, total=False):
    agent: str | None
    runtime: str | None
    model: str | None
    approval_policy: Literal["untrusted", "on-request", "never"] | None
    sandbox_mode: Literal["read-only", "workspace-write", "danger-full-access"] | None


class SessionOptions(SessionSettings, total=False):
    session_id: str | None
    approvals: Literal["wait", "deny"]
    env: Mapping[str, str]


class SessionRef(TypedDict):
    session_id: str


class SessionSummary(SessionRef):
    cwd: str
    title: str | None
    created: str
    updated: str
    running: bool
    parent: str | None


class Session(SessionSummary, SessionSettings):
    cwd_exists: bool
    seq: int
    provider: str | None
    turn_id: str | None
    turns: list[str]
    window_used: int
    damage: list[str]


class Sessions(TypedDict):
    sessions: list[SessionSummary]


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


class ImagePart(TypedDict):
    type: Literal["image"]
    media_type: str
    data: str
    """Base64."""


Input: TypeAlias = str | Sequence[TextPart | ImagePart]


class TurnOptions(TypedDict, total=False):
    runtime: str
    approvals: Literal["wait", "deny"]
    env: Mapping[str, str]


class TurnRef(TypedDict):
    turn_id: str


class Usage(TypedDict, total=False):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int


class Call(TypedDict):
    tool: str
    arguments: Any
    command: NotRequired[Command | None]
    diff: NotRequired[str | None]


class Denial(Call):
    reason: str


class TurnResult(TurnRef):
    status: Literal["completed", "failed", "aborted"]
    text: str
    error: str | None
    error_kind: str | None
    denied: list[Denial]
    usage: Usage


class Approval(Call):
    approval_id: str
    call_id: str
    reason: str
    session_id: NotRequired[str | None]
    """None for a question of the Host's own."""
    rule: NotRequired[str]
    expires: NotRequired[str]
    cwd: NotRequired[str | None]
    justification: NotRequired[str | None]
    note: NotRequired[str | None]
    host: NotRequired[str]
    outside: NotRequired[bool]
    parent: NotRequired[str]
    """The topmost session, if a sub-agent asks."""
    saves: NotRequired[str | None]
    """What `allow_session` and `allow_always` would cover. Without it, neither is on offer."""


class Approvals(TypedDict):
    approvals: list["ApprovalRequested"]


class Tool(TypedDict):
    name: str
    description: str
    input_schema: dict[str, Any]


class Tools(TypedDict):
    tools: list[Tool]


class ToolResult(TypedDict):
    status: ToolStatus
    output: str
    details: NotRequired[dict[str, Any]]


class Logged(TypedDict):
    seq: int
    time: str


class InTurn(Logged):
    turn_id: NotRequired[str]
    """Absent for a `tool.call` outside any turn."""


class SessionCreated(Logged):
    type: Literal["session.created"]
    format: int


class SessionUpdated(Logged, SessionSettings):
    type: Literal["session.updated"]


class TurnStarted(Logged, TurnRef):
    type: Literal["turn.started"]
    runtime: str
    model: NotRequired[str | None]
    provider: NotRequired[str | None]


class Message(InTurn):
    type: Literal["message"]
    role: Literal["user", "assistant"]
    text: str
    reasoning: NotRequired[str]
    calls: NotRequired[list[dict[str, Any]]]
    images: NotRequired[list[dict[str, Any]]]
    source: NotRequired[str]


class PlanStep(TypedDict):
    step: str
    status: Literal["pending", "in_progress", "completed"]


class PlanUpdated(InTurn):
    type: Literal["plan.updated"]
    plan: list[PlanStep]
    explanation: NotRequired[str | None]


class ToolStarted(InTurn, Call):
    type: Literal["tool.started"]
    call_id: str


class ApprovalRequested(InTurn, Approval):
    type: Literal["approval.requested"]


class ApprovalResolved(InTurn):
    type: Literal["approval.resolved"]
    approval_id: str
    decision: Decision | Literal["cancelled", "expired"]


class ToolFinished(InTurn, ToolResult):
    type: Literal["tool.finished"]
    call_id: str
    tool: str
    error: NotRequired[str]


class SurfaceReplaced(InTurn):
    type: Literal["surface.replaced"]
    reason: NotRequired[str]
    turns: NotRequired[list[str]]
    """Those that a rewind took off, or that undoing it put back."""


class TurnFinished(Logged, TurnResult):
    type: Literal["turn.finished"]


class TextDelta(TypedDict):
    type: Literal["text.delta"]
    text: str


class ReasoningDelta(TypedDict):
    type: Literal["reasoning.delta"]
    text: str


class ToolDelta(TypedDict):
    type: Literal["tool.delta"]
    call_id: str
    text: str


class Progress(TypedDict):
    type: Literal["progress"]
    label: str
    done: int
    total: int | None


class Retrying(TypedDict):
    type: Literal["model.retrying"]
    kind: str
    message: str
    attempt: int
    max_attempts: int
    delay: float


class SessionClosed(TypedDict):
    """The subscription has ended. To go on, subscribe with this `after`."""

    type: Literal["session.closed"]
    after: int


LoggedEvent: TypeAlias = (
    SessionCreated
    | SessionUpdated
    | TurnStarted
    | Message
    | PlanUpdated
    | ToolStarted
    | ApprovalRequested
    | ApprovalResolved
    | ToolFinished
    | SurfaceReplaced
    | TurnFinished
)
Event: TypeAlias = (
    LoggedEvent | TextDelta | ReasoningDelta | ToolDelta | Progress | Retrying | SessionClosed
)
"""Comparing `event["type"]` narrows this. Ignore the types that you do not know."""


class Events(TypedDict):
    events: list[LoggedEvent]
    more: bool

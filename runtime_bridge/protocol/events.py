"""A session's events, logged and live, and the approvals that they carry."""

from typing import Any, Literal, NotRequired, TypeAlias, cast

from typing_extensions import TypedDict

from .models import Usage
from .sessions import PlanStep, SessionSettings
from .turns import Call, ToolResult, TurnRef, TurnResult

Decision: TypeAlias = Literal["allow", "allow_session", "allow_always", "deny"]


class Approval(Call):
    """A call that waits for a person's decision."""

    approval_id: str
    call_id: str
    reason: str
    session_id: NotRequired[str | None]
    """Null for a question of the Host's own."""
    rule: NotRequired[str]
    expires: NotRequired[str]
    cwd: NotRequired[str | None]
    justification: NotRequired[str | None]
    note: NotRequired[str | None]
    host: NotRequired[str]
    """What a running command wants to connect to."""
    request: NotRequired[str]
    """The request that it wants to send there, as in `POST /repos/acme/app/pulls`."""
    secrets: NotRequired[list[str]]
    """The names of the secrets that the proxy would put into that request."""
    outside: NotRequired[bool]
    """If allowed, it runs outside the sandbox."""
    parent: NotRequired[str]
    """The id of the root session, for a sub-agent."""
    child: NotRequired[str]
    """The id of the sub-agent's session, in the live copy that the sessions above it get."""
    saves: NotRequired[str | None]
    """What `allow_session` and `allow_always` would cover. Without it, neither is on offer."""


class Approvals(TypedDict):
    """The approvals that wait for an answer, oldest first."""

    approvals: list["ApprovalRequested"]


class Logged(TypedDict):
    """The fields that the Host adds to an event when it logs and sends it."""

    seq: int
    """Its number in the log. Absent from a copy that is only sent, such as a sub-agent's."""
    time: str
    session_id: NotRequired[str | None]
    """Present in notifications, and absent from the log."""


def unlogged() -> Logged:
    """Stands for the fields that the log adds, in a new event: `Message(**unlogged(), ...)`."""
    return cast(Logged, {})


class InTurn(Logged):
    """A logged event that may belong to a turn."""

    turn_id: NotRequired[str]
    """Absent for a `tool.call` outside any turn."""


class SessionCreated(Logged):
    """The first event of a log, with the settings that were chosen."""

    type: Literal["session.created"]
    format: int
    cwd: str
    title: NotRequired[str]
    agent: NotRequired[str]
    runtime: NotRequired[str]
    model: NotRequired[str]
    approval_policy: NotRequired[Literal["untrusted", "on-request", "never"]]
    sandbox_mode: NotRequired[Literal["read-only", "workspace-write", "danger-full-access"]]
    approvals: NotRequired[Literal["wait", "deny"]]
    writable_roots: NotRequired[list[str]]
    parent: NotRequired[str]
    origin: NotRequired[str]
    instructions: NotRequired[str]
    config: NotRequired[dict[str, Any]]
    mode: NotRequired[Literal["plan", "review"]]
    forked_from: NotRequired[str]


class SessionUpdated(Logged, SessionSettings):
    """The settings that changed."""

    type: Literal["session.updated"]
    title: NotRequired[str]
    cwd: NotRequired[str]
    approvals: NotRequired[Literal["wait", "deny"]]


class Route(TypedDict):
    """The provider and model that a turn's requests go to."""

    provider: str
    model: str
    moved_to: str | None
    """The host to which `NAME_BASE_URL` moved a built-in provider."""


class TurnStarted(Logged, TurnRef):
    """A turn began."""

    type: Literal["turn.started"]
    runtime: str
    model: NotRequired[str | None]
    provider: NotRequired[str | None]
    route: NotRequired[Route | None]
    """Null if none is settled."""
    cwd: NotRequired[str]
    agent: NotRequired[str]
    title: NotRequired[str]
    """The session's title, in its first turn."""
    date: NotRequired[str]
    """The local date, as the model is told it."""
    gated: NotRequired[bool]
    """The runtime asks the gate before every action."""
    output_schema: NotRequired[dict[str, Any]]
    mode: NotRequired[Literal["plan", "review"]]
    """It only plans, or it is a review."""


class Message(InTurn):
    """What the user or the model said."""

    type: Literal["message"]
    role: Literal["user", "assistant"]
    text: str
    reasoning: NotRequired[str]
    calls: NotRequired[list[dict[str, Any]]]
    """Each has `call_id`, `name`, and `arguments` as JSON text."""
    images: NotRequired[list[dict[str, Any]]]
    """Each has `media_type`, and `data` in base64."""
    source: NotRequired[str]
    """What wrote it, if hostd or a plugin did."""
    message_id: NotRequired[str]
    """The id that a client gave it in `turn.steer`."""
    provider_data: NotRequired[dict[str, Any]]
    """Opaque `data` that only the provider named in `origin` gets back."""
    call_id: NotRequired[str]
    """The outside runtime's call that this message reports."""


class PlanUpdated(InTurn):
    """The agent's whole plan, after a change."""

    type: Literal["plan.updated"]
    plan: list[PlanStep]
    explanation: NotRequired[str | None]
    call_id: NotRequired[str]
    """The tool call that set it."""


class ToolStarted(InTurn, Call):
    """A tool call reached the gate."""

    type: Literal["tool.started"]
    call_id: str
    observed: NotRequired[bool]
    """An outside runtime runs the call by itself."""


class ApprovalRequested(InTurn, Approval):
    """A call began to wait for a person's decision."""

    type: Literal["approval.requested"]


class ApprovalResolved(InTurn):
    """An approval was answered, or ended without an answer."""

    type: Literal["approval.resolved"]
    approval_id: str
    decision: Decision | Literal["cancelled", "expired"]
    call_id: str
    reason: NotRequired[str | None]
    by: NotRequired[str | None]
    parent: NotRequired[str]
    child: NotRequired[str]


class QuestionAsked(InTurn):
    """A call began to wait for a person's answer, which `question.respond` gives."""

    type: Literal["question.asked"]
    question_id: str
    call_id: str
    question: str
    options: list[str]
    """Suggested answers. Any other text may be given too."""


class QuestionAnswered(InTurn):
    """A question was answered, or ended without an answer."""

    type: Literal["question.answered"]
    question_id: str
    call_id: str
    answer: str | None
    by: str | None


class Questions(TypedDict):
    """The questions that wait for an answer, oldest first."""

    questions: list[QuestionAsked]


class OpenQuestion(QuestionAsked):
    """A question that waits for an answer."""

    lineage: list[str]
    """The ids of its session and, for a sub-agent, of those above it."""


class OpenQuestions(TypedDict):
    """The questions that wait in all sessions, oldest first."""

    questions: list[OpenQuestion]


class GitNoted(InTurn):
    """The state of git that the model's instructions report from now on."""

    type: Literal["git.noted"]
    cwd: str
    branch: str
    status: str | None
    """The first lines of `git status --porcelain`. Null if git did not tell."""


class ToolFinished(InTurn, ToolResult):
    """A tool call ended. After a crash its status is `unknown`."""

    type: Literal["tool.finished"]
    call_id: str
    tool: str
    error: NotRequired[str]
    truncated: NotRequired[bool]
    observed: NotRequired[bool]


class SurfaceReplaced(InTurn):
    """Part of the history that the model sees was replaced by `items`."""

    type: Literal["surface.replaced"]
    reason: NotRequired[str]
    """`compaction`, `pruning`, `refusal`, `rewind`, `restore` or `observation`."""
    turns: NotRequired[list[str]]
    """The turns that a rewind removed, or that undoing it restored."""
    replaces: list[int]
    """The `seq` of each event whose messages are replaced."""
    items: list[dict[str, Any]]
    """Messages, and tool results with the role `tool`."""
    staged: NotRequired[list[int]]
    """The `seq` of each `surface.staged` event whose items come before these."""
    after: NotRequired[int]
    """The event that the items follow, if they replace nothing."""
    call_id: NotRequired[str]
    usage: NotRequired[Usage]
    """What a compaction between turns took."""


class SurfaceStaged(InTurn):
    """Part of a large replacement. It has no effect until a `surface.replaced` lists it."""

    type: Literal["surface.staged"]
    items: list[dict[str, Any]]


class Notice(InTurn):
    """A line for the user from hostd or a plugin. The model does not see it."""

    type: Literal["notice"]
    text: str


class TurnFinished(Logged, TurnResult):
    """A turn ended. Each turn has exactly one."""

    type: Literal["turn.finished"]


class TextDelta(TypedDict):
    """The next piece of the model's answer."""

    type: Literal["text.delta"]
    text: str
    turn_id: NotRequired[str]
    session_id: NotRequired[str]


class ReasoningDelta(TypedDict):
    """The next piece of the model's reasoning."""

    type: Literal["reasoning.delta"]
    text: str
    turn_id: NotRequired[str]
    session_id: NotRequired[str]


class ToolDelta(TypedDict):
    """The next piece of a running call's output."""

    type: Literal["tool.delta"]
    call_id: str
    text: str
    turn_id: NotRequired[str]
    session_id: NotRequired[str]


class Progress(TypedDict):
    """Slow work that comes before an answer, such as a download."""

    type: Literal["progress"]
    label: str
    done: int
    total: int | None
    turn_id: NotRequired[str]
    session_id: NotRequired[str]


class Retrying(TypedDict):
    """A model request failed and will be repeated. Discard its deltas so far."""

    type: Literal["model.retrying"]
    kind: str
    message: str
    attempt: int
    max_attempts: int
    delay: float
    turn_id: NotRequired[str]
    session_id: NotRequired[str]


class SessionClosed(TypedDict):
    """The subscription has ended. To go on, subscribe with this `after`."""

    type: Literal["session.closed"]
    after: int
    session_id: NotRequired[str]


LoggedEvent: TypeAlias = (
    SessionCreated
    | SessionUpdated
    | TurnStarted
    | Message
    | PlanUpdated
    | ToolStarted
    | ApprovalRequested
    | ApprovalResolved
    | QuestionAsked
    | QuestionAnswered
    | GitNoted
    | ToolFinished
    | SurfaceReplaced
    | SurfaceStaged
    | Notice
    | TurnFinished
)
Event: TypeAlias = (
    LoggedEvent | TextDelta | ReasoningDelta | ToolDelta | Progress | Retrying | SessionClosed
)
"""Comparing `event["type"]` narrows this. Ignore the types that you do not know."""


class Events(TypedDict):
    """A page of a session's log."""

    events: list[LoggedEvent]
    more: bool
    damage: list[str]
    """The parts of the log that could not be read."""

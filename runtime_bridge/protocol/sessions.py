"""Results of `session.*`."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from .models import Usage


class SessionSettings(TypedDict, total=False):
    """Choices for one session. Null leaves a choice to the agent, and then to config.toml."""

    agent: str | None
    runtime: str | None
    model: str | None
    approval_policy: Literal["untrusted", "on-request", "never"] | None
    sandbox_mode: Literal["read-only", "workspace-write", "danger-full-access"] | None
    instructions: str | None
    """Text that is added to the model's instructions."""
    config: dict[str, Any] | None
    """Dotted keys of config.toml, with their values for this session."""
    writable_roots: list[str] | None
    """More folders that this session may write, as absolute paths."""
    mode: Literal["default", "plan", "review"] | None
    """In `plan` mode nothing may be changed. Only a reviewer's session has `review`."""


class SessionChanges(SessionSettings, total=False):
    """The options of `update_session`."""

    title: str


class SessionOptions(SessionChanges, total=False):
    """The options of `create_session`."""

    session_id: str | None
    approvals: Literal["wait", "deny"]
    env: Mapping[str, str]


class SessionRef(TypedDict):
    """The id of a session."""

    session_id: str


class SessionSummary(SessionRef):
    """A session as it is listed."""

    cwd: str
    title: str | None
    agent: NotRequired[str | None]
    created: str
    updated: str
    running: bool
    parent: str | None
    """For a sub-agent, the session that started it."""
    origin: str | None
    """Where it came from if no client began it, such as an import or a job."""
    forked_from: str | None
    """For a fork, the session that it is a copy of."""


class Folders(TypedDict):
    """Folders that sessions work in, the most recently used first."""

    folders: list[str]


class QueuedMessage(TypedDict):
    """A steering message that the model has not read yet."""

    text: str
    """Its first 2,000 characters."""
    images: int


class PlanStep(TypedDict):
    """One step of the agent's plan."""

    step: str
    status: Literal["pending", "in_progress", "completed"]


class Session(SessionSummary, SessionSettings):
    """A session, with the settings in force for it."""

    approvals: Literal["wait", "deny"]
    cwd_exists: bool
    provider: str | None
    """The provider that its last turn used."""
    seq: int
    """The number of its last logged event."""
    turn_id: str | None
    """The running turn."""
    steering: list[QueuedMessage]
    turns: list[str]
    """Its turns in order, without those that were rewound."""
    plan: list[PlanStep]
    proposal: str | None
    """The last turn, if its answer is a plan that waits for `plan.accept`."""
    defaults: list[str]
    """Which of `approval_policy` and `sandbox_mode` nobody chose, not even config.toml."""
    usage: Usage
    """The sum of its ended turns. `cost` includes sub-agents, and leaves out unknown prices."""
    window_used: int
    """The tokens of the last model request."""
    damage: list[str]
    """The parts of its log that could not be read."""


class Sessions(TypedDict):
    """Stored sessions, the most recently changed first."""

    sessions: list[SessionSummary]


class SessionMatch(SessionSummary):
    """A session that a search found, with the text around the match."""

    snippet: str


class SessionMatches(TypedDict):
    """The sessions that a search found, newest first."""

    sessions: list[SessionMatch]


class Subscribed(TypedDict):
    """The number of the last logged event when the subscription began."""

    seq: int


class Compacted(TypedDict):
    """Whether the history was replaced by a summary, and the tokens that this took."""

    compacted: bool
    usage: Usage


class HistoryChange(TypedDict):
    """The event that took a conversation back, and the turns that it removed or restored."""

    seq: int
    turns: list[str]


class SessionExport(TypedDict):
    """A session, or a page of it, as Markdown."""

    markdown: str
    next: int | None
    """The `after` of the next page, if there is one."""

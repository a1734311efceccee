"""The Host's own events, which plugins hear with `listen`, and the notifications to clients."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from .events import ApprovalRequested, ApprovalResolved, Event, QuestionAnswered, QuestionAsked
from .models import Usage
from .plugins import Plugin
from .sessions import SessionRef
from .studio import StudioChange
from .turns import ToolRequest


class AgentChanged(TypedDict):
    """An agent's file was written or deleted."""

    type: Literal["agent.changed"]
    name: str
    revision: int
    by: str | None
    """The client that changed it. Null if the file was edited."""


class ConfigChanged(TypedDict):
    """The configuration changed."""

    type: Literal["config.changed"]
    keys: list[str]
    by: str | None


class CredentialsChanged(TypedDict):
    """A secret was stored or removed."""

    type: Literal["credentials.changed"]
    name: str
    by: str | None


class EventsMissed(TypedDict):
    """A plugin's listener fell too far behind, or its worker died while it had an event."""

    type: Literal["events.missed"]
    owner: str
    """The plugin's `bridge.owner`."""
    count: int
    first: dict[str, Any]
    """The first of these events."""
    after: dict[str, int]
    """For each session, the `after` with which `session.events` gives the logged ones again."""


class HostStopping(TypedDict):
    """The Host is about to abort its turns and exit, or to suspend them and restart."""

    type: Literal["host.stopping"]
    restarting: bool


class HostWaiting(TypedDict):
    """What a `host.restart` is waiting for."""

    work: list[str]


class HostRestarting(TypedDict):
    """A connection's last line before a restart. A request that has no answer was not run."""


class ModelFinished(TypedDict):
    """One attempt at a model request ended."""

    type: Literal["model.finished"]
    provider: str
    wire_api: str
    model: str
    session_id: str | None
    seconds: float
    error_kind: str | None
    usage: Usage | None


class PluginChanged(Plugin):
    """A plugin was loaded, reloaded or unloaded, or it failed."""

    type: Literal["plugin.changed"]
    by: str | None


class ServiceWaiting(TypedDict):
    """A plugin began to wait for a service."""

    type: Literal["service.waiting"]
    owner: str


class SessionDeleted(SessionRef):
    """A session was deleted."""

    type: Literal["session.deleted"]


class SessionForked(SessionRef):
    """A session was created as a copy of another."""

    type: Literal["session.forked"]
    forked_from: str


class SessionSteered(SessionRef):
    """A message began to wait for the session's running turn."""

    type: Literal["session.steered"]


HostEvent: TypeAlias = (
    AgentChanged
    | ConfigChanged
    | CredentialsChanged
    | EventsMissed
    | HostStopping
    | ModelFinished
    | PluginChanged
    | ServiceWaiting
    | SessionDeleted
    | SessionForked
    | SessionSteered
)

NOTIFICATIONS: Mapping[str, object] = {
    "approval.event": ApprovalRequested | ApprovalResolved,
    "plugin.changed": Plugin,
    "host.restarting": HostRestarting,
    "host.waiting": HostWaiting,
    "question.event": QuestionAsked | QuestionAnswered,
    "session.event": Event,
    "studio.changed": StudioChange,
    "tool.request": ToolRequest,
}
"""The type of each notification's params."""

"""Results of `agent.*`."""

from typing import Any

from typing_extensions import TypedDict


class AgentSummary(TypedDict):
    """An agent as it is listed."""

    name: str
    description: str
    revision: int
    generation: int | None
    error: str | None
    """What is wrong with its file. The last good revision stays in force."""


class Agents(TypedDict):
    """Every agent."""

    agents: list[AgentSummary]
    deleted: list[str]
    """The names of which only revisions are left."""


class AgentOptions(TypedDict):
    """What an agent may be given."""

    schema: dict[str, Any]
    tools: list[str]


class AgentText(TypedDict):
    """An agent's file as it is now, even if it has an error."""

    path: str
    text: str
    revision: str
    """A digest of the text, to pass back with a change."""


class AgentFile(TypedDict):
    """One revision of an agent: its settings, and the text of its file."""

    name: str
    revision: int
    preset: dict[str, Any]
    text: str


class AgentRevision(TypedDict):
    """When a revision was saved."""

    revision: int
    time: str


class AgentRevisions(TypedDict):
    """An agent's revisions, oldest first."""

    revisions: list[AgentRevision]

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

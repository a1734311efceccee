"""Results of `policy.*` and `hooks.*`."""

from typing import Any, Literal

from typing_extensions import TypedDict


class PolicyFile(TypedDict):
    """The text of a policy file."""

    path: str
    text: str
    revision: str
    """A digest of the text, to pass back with a change."""


class ProjectPolicy(PolicyFile):
    """A project's policy file, and whether the user trusts this revision."""

    trusted: bool


class PolicyLayer(TypedDict):
    """One author's rules and settings."""

    author: Literal["administrator", "user", "agent", "project", "session"]
    source: str
    error: str | None
    rules: list[dict[str, Any]]
    settings: dict[str, Any]


class PolicyOverview(PolicyFile):
    """The user's policy file, and every layer in force."""

    error: str | None
    layers: list[PolicyLayer]
    project: ProjectPolicy | None


class PolicyCheck(TypedDict):
    """What the gate would decide, and by which rule."""

    decision: Literal["allow", "ask", "deny"]
    reason: str
    rule: str | None
    sandboxed: bool


class ProjectHooks(ProjectPolicy):
    """A project's command hooks as JSON, which is empty if it has none."""

    skipped: list[str]
    """The parts that hostd does not run."""

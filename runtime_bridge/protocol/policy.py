"""Results of `policy.*` and `hooks.*`."""

from typing import Any, Literal, NotRequired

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


class PolicyRule(TypedDict):
    """One rule, with the keys of policy.toml. A key that has its default is left out."""

    decision: Literal["allow", "ask", "deny"]
    command: NotRequired[list[str]]
    line: NotRequired[str]
    tool: NotRequired[str]
    group: NotRequired[str]
    path: NotRequired[str]
    folder: NotRequired[str]
    host: NotRequired[str]
    secret: NotRequired[str]
    methods: NotRequired[list[str]]
    """With `paths` and `operations`, it narrows a rule on a host to some of its requests."""
    paths: NotRequired[list[str]]
    operations: NotRequired[list[str]]
    reason: NotRequired[str]
    project: NotRequired[str]
    access: NotRequired[Literal["read", "write"]]
    sandbox: NotRequired[bool]
    redirects: NotRequired[list[str]]
    variables: NotRequired[list[str]]
    substitutions: NotRequired[bool]
    saved: NotRequired[bool]


class BoundSecret(TypedDict):
    """A secret that the proxy puts into requests to some hosts. It never has the value."""

    name: str
    hosts: list[str]
    header: str | None
    """Where it may stand, besides `Authorization`."""


class PolicyLayer(TypedDict):
    """One author's rules and settings."""

    author: Literal["administrator", "user", "agent", "project", "session"]
    source: str
    error: str | None
    rules: list[PolicyRule]
    secrets: list[BoundSecret]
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

    paths: list[str]
    """The files that have hooks. `path` is the first, and `text` joins them all."""
    skipped: list[str]
    """The parts that hostd does not run."""

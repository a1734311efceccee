"""The keys of config.toml. They are Codex's where Codex has one, so that its file works here."""

import difflib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from runtime_bridge import ApprovalPolicy, SandboxMode

FORMAT = 1

_SYNONYMS = {"on-failure": "on-request", "unless-trusted": "untrusted"}
_UNCHECKED = ("mcp_servers", "projects")
_ONLY_AT_THE_TOP = ("model", "model_provider", "approval_policy", "sandbox_mode")


def _keyword(value: object) -> object:
    if not isinstance(value, str):
        return value
    word = value.strip().lower().replace("_", "-")
    return _SYNONYMS.get(word, word)


def _number(value: object) -> object:
    if isinstance(value, bool):  # or `true` would read as 1
        raise ValueError("it must be a number")
    return value


def _loader_keys(table: dict[str, Any]) -> dict[str, Any]:
    if table.get("isolation", "none") not in ("process", "none"):
        raise ValueError('`isolation` must be "process" or "none"')
    if type(memory := table.get("memory_mb", 1)) is not int or memory < 1:
        raise ValueError("`memory_mb` must be a whole number of megabytes, above 0")
    if "enabled" not in table:
        return table
    if (word := str(table["enabled"]).lower()) not in ("true", "false"):
        raise ValueError("`enabled` must be true or false")
    return table | {"enabled": word == "true"}


NonNegativeInt = Annotated[int, Field(ge=0), BeforeValidator(_number)]
PositiveInt = Annotated[int, Field(gt=0), BeforeValidator(_number)]
Dollars = Annotated[float, Field(ge=0, le=1e6), BeforeValidator(_number)]
Environment = Annotated[dict[str, str], Field(max_length=10_000)]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
LenientApprovalPolicy = Annotated[ApprovalPolicy, BeforeValidator(_keyword)]
LenientSandboxMode = Annotated[SandboxMode, BeforeValidator(_keyword)]


class Section(BaseModel):
    """A table of config.toml. It keeps unknown keys, so that they can be warned about."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True, serialize_by_alias=True)


class TokenCommand(Section):
    """A command that prints a provider's token."""

    command: str
    args: list[str] = []
    timeout_ms: PositiveInt = 5_000
    refresh_interval_ms: NonNegativeInt = 300_000


class ModelPrice(Section):
    """What one model costs, in US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None


class ProviderConfig(Section):
    """One entry under `[model_providers]`."""

    name: str | None = None
    base_url: str = ""
    env_key: str | None = None
    experimental_bearer_token: str | None = Field(None, repr=False)
    requires_openai_auth: bool = False
    auth: TokenCommand | None = None
    wire_api: str = "responses"
    http_headers: dict[str, str] = Field({}, repr=False)
    env_http_headers: dict[str, str] = {}
    query_params: dict[str, str] = Field({}, repr=False)
    request_max_retries: Annotated[NonNegativeInt, Field(le=100)] | None = None
    stream_max_retries: Annotated[NonNegativeInt, Field(le=100)] | None = None
    stream_idle_timeout_ms: PositiveInt = 300_000
    prices: dict[str, ModelPrice] = {}


class WorkspaceWrite(Section):
    """The table `[sandbox_workspace_write]`."""

    writable_roots: list[str] = []
    network_access: bool = False
    allowed_hosts: Names = []
    """Commands may reach these, unless a rule objects."""
    other_hosts: Annotated[Literal["ask", "deny"], BeforeValidator(_keyword)] = "ask"

    @property
    def is_open(self) -> bool:
        """Whether commands may reach a host that nothing names."""
        return self.network_access and self.other_hosts != "deny"


class HistorySettings(Section):
    """The table `[history]`, about the chat's file of what was typed."""

    persistence: Annotated[Literal["save-all", "none"], BeforeValidator(_keyword)] = "save-all"
    max_bytes: NonNegativeInt | None = None


class ShellEnvironmentPolicy(Section):
    """The table `[shell_environment_policy]`. The lists hold names, with `*` and `?`."""

    inherit: Annotated[Literal["all", "core", "none"], BeforeValidator(_keyword)] = "all"
    exclude: Names = []
    include_only: Names = []
    passed: Names = Field(default=[], alias="pass")
    """Secret variables that commands get as they are."""
    set: Environment = Field(default={}, repr=False)


class Config(Section):
    """All of config.toml."""

    format: int = FORMAT
    model: str | None = None
    model_provider: str | None = None
    openai_base_url: str | None = None
    model_context_window: PositiveInt | None = None
    model_max_output_tokens: PositiveInt | None = None
    model_auto_compact_token_limit: PositiveInt | None = None
    model_reasoning_effort: str | None = None
    model_edit_style: Literal["patch", "replace"] | None = None
    approval_policy: LenientApprovalPolicy = "on-request"
    sandbox_mode: LenientSandboxMode = "workspace-write"
    allow_escalation: bool = True
    allow_approvals: bool = True
    """If false, whatever would need an approval is denied."""
    mcp_without_approval: Annotated[Literal["all", "read-only"], BeforeValidator(_keyword)] = (
        "read-only"
    )
    """The MCP tools that the policy `never` runs with no rule. Full access runs all."""
    sandbox_workspace_write: WorkspaceWrite = Field(default_factory=WorkspaceWrite)
    shell_environment_policy: ShellEnvironmentPolicy = Field(default_factory=ShellEnvironmentPolicy)
    history: HistorySettings = Field(default_factory=HistorySettings)
    runtime: str = "native"
    env_vars: list[str] = []
    http_host: str = "127.0.0.1"
    http_port: Annotated[NonNegativeInt, Field(le=65_535)] = 0
    developer_instructions: str | None = None
    project_doc_max_bytes: NonNegativeInt = 65_536
    profile: str | None = None
    profiles: dict[str, dict[str, Any]] = {}
    rules: list[dict[str, Any]] = []
    """As in policy.toml, for a profile or a session. Only those that deny or ask count."""
    projects: dict[str, dict[str, Any]] = {}
    """By a folder's path. Its table `settings` holds for the sessions in that folder."""
    model_providers: dict[str, ProviderConfig] = {}
    # Each of these is checked by the plugin that reads it.
    mcp_servers: dict[str, Any] = {}
    harnesses: dict[str, Any] = {}
    plugins: dict[str, Annotated[dict[str, Any], AfterValidator(_loader_keys)]] = {}

    @model_validator(mode="before")
    @classmethod
    def _read_granular_approvals(cls, given: Any) -> Any:
        """Codex can reject some kinds of request and ask about others. hostd then rejects all."""
        match given:
            case {"approval_policy": {"granular": dict(asks)}}:
                rejects = not (asks.get("sandbox_approval") is True and asks.get("rules") is True)
            case {"approval_policy": {"reject": dict(rejected)}}:
                rejects = bool(rejected.get("sandbox_approval") or rejected.get("rules"))
            case _:
                return given
        if not rejects:
            return given | {"approval_policy": "on-request"}
        mcp = {"tool": "*.*", "decision": "ask"}  # `never` alone would run them unasked
        rules = given.get("rules", [])
        rules = [*rules, mcp] if isinstance(rules, list) else rules
        return given | {"approval_policy": "never", "rules": rules}


def unknown_keys(section: object, prefix: str = "") -> Iterator[str]:
    """A warning for each key that means nothing here, with the nearest one that does."""
    if isinstance(section, dict):
        for key, value in section.items():
            yield from unknown_keys(value, f"{prefix}{key}.")
    elif isinstance(section, Section):
        fields = type(section).model_fields
        known = [field.alias or name for name, field in fields.items()]
        for key in section.model_extra or ():
            near = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f" Did you mean {near[0]}?" if near else ""
            yield f"The key {prefix}{key} is unknown, and is ignored.{hint}"
        for key in fields:
            yield from unknown_keys(getattr(section, key), f"{prefix}{key}.")


def misplaced_keys(tables: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    """A line added at the end of the file joins the last table, where it may mean nothing."""
    for key, value in tables.items():
        if path[:1] == ("projects",) and key == "settings":
            continue
        if isinstance(value, dict) and (path or key in _UNCHECKED):
            yield from misplaced_keys(value, (*path, key))
        elif path and key in _ONLY_AT_THE_TOP:
            yield f"{key} has no effect under [{'.'.join(path)}]. Move it above the first table."

"""The keys of policy.toml. An unknown one is an error, as a misspelt rule would guard nothing."""

import difflib
import re
import shlex
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    model_validator,
)

from runtime_bridge import Decision

from ..config.schema import LenientApprovalPolicy, LenientSandboxMode

MAX_RULES = 10_000
MAX_SECRETS = 200

T = TypeVar("T")

_HOST = re.compile(r"(\*|(\*\.)?[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\])(:\d{1,5})?")
_SUBJECTS = ("command", "line", "tool", "group", "path", "folder", "host", "secret")
_METHODS = """
    ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT CONNECT COPY DELETE GET HEAD LABEL LINK LOCK MERGE
    MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE OPTIONS ORDERPATCH PATCH POST PRI
    PROPFIND PROPPATCH PUT QUERY REBIND REPORT SEARCH TRACE UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE
    UPDATEREDIRECTREF VERSION-CONTROL
""".split()  # noqa: SIM905
"""IANA's registry of HTTP methods."""


def _keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _words(value: object) -> object:
    """`"git push"` and `["git push"]` both mean `["git", "push"]`."""
    match _listed(value):
        case [str(text)] if not text.startswith("/") or isinstance(value, str):
            return shlex.split(text)
        case _:
            return value


def _host(text: str) -> str:
    pattern = text.lower().removesuffix(".")
    if not _HOST.fullmatch(pattern):
        raise ValueError("write a host as pypi.org, *.example.com or example.com:443, not a URL")
    return pattern if pattern.isascii() else pattern.encode("idna").decode()


def _method(text: str) -> str:
    if (method := text.upper()) in _METHODS:
        return method
    if re.search(r"[\s,|]", method):
        raise ValueError('write each method by itself, as in ["GET", "POST"]')
    near = difflib.get_close_matches(method[:100], _METHODS, n=1, cutoff=0.7)
    hint = f"did you mean {near[0]}?" if near else "leave methods out to cover all of them"
    raise ValueError(f"{text[:100]!r} is not a registered HTTP method; {hint}")


def _url_path(text: str) -> str:
    if not text.startswith(("/", "**")) or "?" in text:
        raise ValueError("write a path as /repos/acme/**, without the host or a query")
    return text if text.startswith("/") else f"/{text}"


def _syslog(address: str) -> str:
    url = urlsplit(address)
    if not (address.startswith("/") or (url.scheme == "udp" and url.hostname and url.port != 0)):
        raise ValueError("write the path of a socket, such as /dev/log, or udp://HOST:PORT")
    return address


Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Some = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1)]
Words = Annotated[tuple[Text, ...], BeforeValidator(_words), Field(min_length=1)]
HostPattern = Annotated[Text, AfterValidator(_host)]
Amount = Annotated[float, Field(gt=0, le=1e9)]


class PolicyTable(BaseModel):
    """A table of policy.toml. It refuses unknown keys."""

    model_config = ConfigDict(frozen=True, defer_build=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"did you mean {near[0]}?" if near else f"use {', '.join(cls.model_fields)}"
                raise ValueError(f"the key {key!r} is unknown; {hint}")
        return given


class Rule(PolicyTable):
    """One `[[rules]]` entry: a subject, and the decision on it."""

    command: Words | None = None
    """The first words of a command."""
    line: Text | None = None
    """One whole command line, matched exactly."""
    tool: Text | None = None
    group: Text | None = None
    path: Text | None = None
    folder: Text | None = None
    """A folder that commands and patches may write, inside the sandbox."""
    host: HostPattern | None = None
    secret: Text | None = None
    """The name of a secret that the proxy would put into a request."""

    methods: Some[Annotated[Text, AfterValidator(_method)]] = ()
    paths: Some[Annotated[Text, AfterValidator(_url_path)]] = ()
    operations: Some[Text] = ()
    """GraphQL mutations. With `methods` and `paths`, it narrows a host to some of its requests."""

    decision: Annotated[Decision, BeforeValidator(_keyword)]
    reason: str = ""
    project: Text | None = None
    """The rule holds only in this repository."""
    access: Annotated[Literal["read", "write"], BeforeValidator(_keyword)] | None = None
    sandbox: bool = True
    redirects: Many[Text] = ()
    variables: Many[Text] = ()
    substitutions: bool = False
    server: Text | None = None
    """The rule holds only for the tools of the server with this fingerprint."""
    saved: bool = False
    """It was saved from an approval, so it also overrides an `ask` that is no more specific."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, subject) is not None for subject in _SUBJECTS) != 1:
            raise ValueError(f"a rule names exactly one of {', '.join(_SUBJECTS)}")
        if self.folder and not (self.decision == "allow" and self.folder.startswith(("/", "~/"))):
            raise ValueError(
                "folder is an absolute path to allow; restrict one with a rule on a path"
            )
        if self.on_requests and not self.host:
            raise ValueError("methods, paths and operations belong to a rule on a host")
        if self.server and not (self.tool or self.group):
            raise ValueError("server belongs to a rule on a tool or a group")
        if self.access and not self.path:
            raise ValueError("access belongs to a rule on a path")
        if (self.redirects or self.variables or self.substitutions) and not self.command:
            raise ValueError("redirects, variables and substitutions belong to a rule on a command")
        liftable = self.decision == "allow" and (self.command or self.line or self.path)
        if not self.sandbox and not liftable:
            raise ValueError("sandbox = false belongs to a rule that allows a command or a path")
        if self.project and not self.project.startswith(("/", "~")):
            raise ValueError("project is the absolute path of a repository")
        return self

    def governs(self, access: str) -> bool:
        """What may not be read may not be overwritten either."""
        return self.access in (None, access) or (self.access, self.decision) == ("read", "deny")

    @property
    def on_requests(self) -> bool:
        """Whether it is about some requests to a host, and not about all connections to it."""
        return bool(self.methods or self.paths or self.operations)

    @property
    def subject(self) -> str:
        if self.on_requests:
            what = (", ".join(each) for each in (self.methods, self.paths, self.operations) if each)
            return f"request `{' '.join(what)}` to `{self.host}`"
        if self.command:
            return f"command `{shlex.join(self.command)}`"
        name = next(subject for subject in _SUBJECTS if getattr(self, subject))
        return f"{name} `{getattr(self, name)}`"


class BoundSecret(PolicyTable):
    """One `[[secrets]]` entry: a secret that only the proxy holds, and where it may be sent."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.:/@-]{0,199}$")]
    """A variable, or a stored credential."""
    hosts: Some[HostPattern]
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(host.partition(":")[0] == "*" for host in self.hosts):
            raise ValueError("name the hosts that may get the secret; * would give it to anyone")
        return self


class Allowance(PolicyTable):
    """How much may be spent in one period."""

    tokens: PositiveInt | None = None
    steps: PositiveInt | None = None
    seconds: Amount | None = None
    dollars: Amount | None = None


class Budget(PolicyTable):
    """The table `[budget]`."""

    turn: Allowance | None = None
    day: Allowance | None = None
    """For each agent, and for the sessions without one together."""

    @model_validator(mode="before")
    @classmethod
    def _bare_keys_are_a_turns(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "turn" in given:
            return given
        bare = {key: value for key, value in given.items() if key in Allowance.model_fields}
        rest = {key: value for key, value in given.items() if key not in bare}
        return rest | {"turn": bare} if bare else given


class ApprovalSettings(PolicyTable):
    """The table `[approvals]`."""

    timeout_seconds: Amount | None = None


class AuditSettings(PolicyTable):
    """The table `[audit]`."""

    syslog: Annotated[Text, AfterValidator(_syslog)] | None = None


class RetentionSettings(PolicyTable):
    """The table `[retention]`."""

    audit_days: Amount | None = None
    sessions_days: Amount | None = None
    spill_days: Amount | None = None


class Required(PolicyTable):
    """The administrator's table `[require]`."""

    plugins: Many[Text] = ()
    sandbox: Many[Annotated[Text, BeforeValidator(_keyword)]] = ()
    """One of these back ends must be in force."""


class Allowed(PolicyTable):
    """The administrator's table `[allowed]`. A missing list allows all, and an empty one none."""

    escalation: bool = True
    approval_policies: Many[LenientApprovalPolicy] | None = None
    sandbox_modes: Many[LenientSandboxMode] | None = None
    runtimes: Many[Text] | None = None
    hosts: Many[HostPattern] | None = None
    providers: Many[Text] | None = None
    mcp_servers: tuple[Text | Annotated[tuple[Text, ...], Field(min_length=1)], ...] | None = None
    plugins: Many[Text] | None = None


class PolicyFile(PolicyTable):
    """All of one policy file."""

    rules: Annotated[tuple[Rule, ...], Field(max_length=MAX_RULES)] = ()
    secrets: Annotated[tuple[BoundSecret, ...], Field(max_length=MAX_SECRETS)] = ()
    budget: Budget | None = None
    approvals: ApprovalSettings | None = None
    audit: AuditSettings | None = None
    retention: RetentionSettings | None = None
    require: Required | None = None
    allowed: Allowed | None = None

"""Results of `audit.*`."""

from typing import Any, Literal

from typing_extensions import TypedDict


class AuditPage(TypedDict):
    """A page of the audit record."""

    records: list[dict[str, Any]]
    """Each has `seq`, `time`, `kind`, `prev` and `hash`. Its other fields depend on the kind."""
    more: bool


class AuditVerification(TypedDict):
    """Whether the hash chain is intact, and the last good record."""

    ok: bool
    problem: str | None
    records: int
    seq: int
    hash: str


class HostContacts(TypedDict):
    """The connections to one network host."""

    host: str
    allowed: int
    denied: int
    requests: int
    """The allowed requests that the proxy read."""
    denied_requests: int
    secrets: list[str]
    """The names of the secrets that were sent to it."""
    last: str


class Traffic(TypedDict):
    """What one agent sent to one host, with one secret or none, on the same grounds."""

    host: str
    agent: str | None
    runtime: str | None
    """The runtime of the turn, such as `native` or a harness's name, where it is known."""
    secret: str | None
    """Its name. A request with several secrets counts under each."""
    grounds: Literal["answer", "rule", "default"]
    allowed_by: str | None
    """The client that answered, or the rule."""
    connections: int
    """Those whose requests the proxy did not read, and hostd's own, such as to a model."""
    requests: int
    """Those that the proxy read. It reads only hosts that have a secret or a rule on requests."""
    changes: int
    """How many of those requests could change something."""
    last: str


class Answers(TypedDict):
    """How one client answered requests for approval."""

    by: str
    allowed: int
    denied: int
    last: str


class DailyUse(TypedDict):
    """What one agent did on one day."""

    day: str
    agent: str | None
    turns: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    """In US dollars, for the turns whose price is known. Null if there are none."""
    seconds: float
    actions: int
    asked: int
    denied: int


class AuditSummary(TypedDict):
    """Totals over the audit record."""

    records: int
    kinds: dict[str, int]
    hosts: list[HostContacts]
    traffic: list[Traffic]
    """What left the machine, by host. It has only what was allowed."""
    answers: list[Answers]
    usage: list[DailyUse]


class Pruned(TypedDict):
    """How many audit files, sessions and spill files were removed."""

    audit: int
    sessions: int
    spill: int

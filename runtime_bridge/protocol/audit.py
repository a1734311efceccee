"""Results of `audit.*`."""

from typing import Any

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
    usage: list[DailyUse]


class Pruned(TypedDict):
    """How many audit files, sessions and spill files were removed."""

    audit: int
    sessions: int
    spill: int

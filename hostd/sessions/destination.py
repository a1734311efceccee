"""Which provider and model a session has used, as its log records them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Destination:
    """The provider and model that a conversation is sent to. It holds no secret, and is logged."""

    provider: str
    model: str
    moved_to: str | None = None
    """The host to which `NAME_BASE_URL` moved a built-in provider."""


@dataclass(frozen=True, slots=True)
class Destinations:
    """Where a session's conversation has been sent so far."""

    destination: Destination | None = None
    """None if its turns did not log one, as those of 0.1.0 did not."""
    named_model: str | None = None
    """The model that its settings named at its last turn."""
    audited_host: str | None = None
    """Without a destination: the host of its last model request in the audit record."""

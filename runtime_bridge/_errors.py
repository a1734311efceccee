"""The errors that cross the boundary between the Host and its plugins, split by cause."""

from typing import Any


class HostError(Exception):
    """A failure whose message is meant for the user: it names the cause and the way out.

    Over RPC, `kind` becomes the error's `data.kind`, and `details` its other members.
    Any other exception is a bug: it is logged, and the client learns only its type.
    """

    kind = "error"

    def __init__(self, message: str, *, kind: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.kind = kind or self.kind
        self.details = details


class ScopeClosed(HostError):
    """The scope is closing or closed: it takes nothing new, and its calls were cancelled."""

    kind = "scope_closed"


class Conflict(HostError):
    """Two owners claim one name."""

    kind = "conflict"


class NotFound(HostError):
    """Nothing goes by that name."""

    kind = "not_found"


class InvalidArguments(HostError):
    """The arguments do not fit the signature of a method or a tool."""

    kind = "invalid_params"


class SpawnError(HostError):
    """A child process could not be started."""

    kind = "spawn_failed"

"""The errors that cross the boundary between the Host and its plugins, split by cause."""

import traceback
from typing import Any, Self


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


class InternalError(HostError):
    """A bug in hostd or in a plugin, which must not pass for a failure of the other side."""

    kind = "internal"

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """The error for the user, given an unexpected exception that the caller has logged."""
        return cls(
            f"This is a bug in hostd or in a plugin: {describe(error)}."
            " The traceback is in logs/hostd.log, in hostd's home."
        )

    @classmethod
    def logged(cls, error: BaseException) -> Self:
        """As `of`, after logging where it was raised. Its text is not logged: it may be secret."""
        import structlog  # slow to import, and a plugin may never need it

        frames = [*traceback.format_tb(error.__traceback__), *getattr(error, "__notes__", ())]
        structlog.get_logger().error(
            "internal error", type=type(error).__name__, exception="".join(frames)
        )
        return cls.of(error)


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")

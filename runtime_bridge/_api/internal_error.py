"""Reports an unexpected exception as a bug."""

import traceback
from typing import Self

from .._kernel.resource import describe
from ..protocol.errors import HostError


class InternalError(HostError):
    """A bug in hostd or in a plugin, as opposed to a failure of a server or child process."""

    kind = "internal"

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Return the error for the user, given an unexpected exception that is already logged."""
        return cls(
            f"This is a bug in hostd or in a plugin: {describe(error)}."
            " The traceback is in logs/hostd.log, in hostd's home."
        )

    @classmethod
    def logged(cls, error: BaseException) -> Self:
        """Log the traceback and return the error. The message is not logged: it may be secret."""
        import structlog  # slow to import, and a plugin may never need it

        frames = [*traceback.format_tb(error.__traceback__), *getattr(error, "__notes__", ())]
        structlog.get_logger().error(
            "internal error", type=type(error).__name__, exception="".join(frames)
        )
        return cls.of(error)

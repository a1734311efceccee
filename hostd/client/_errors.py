"""What can go wrong on the client's side of the socket, split by cause."""

from typing import Any


class ClientError(Exception):
    """A failure whose message is meant for the user. A command that raises one exits with 1."""


class UsageError(ClientError):
    """The request was wrong before it was sent. A command that raises one exits with 2."""


class Disconnected(ClientError):
    """No Host is there, or it went away. What a pending call did is unknown."""


class RpcError(ClientError):
    """The Host answered with an error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data

    @property
    def kind(self) -> str | None:
        """A stable name for the cause, such as `not_found` or `busy`."""
        return self.data.get("kind") if isinstance(self.data, dict) else None

    def __str__(self) -> str:
        # JSON-RPC fixes the wording of its own errors, so their cause comes separately.
        detail = self.data.get("detail") if isinstance(self.data, dict) else None
        return f"{self.message}: {detail}" if detail else self.message

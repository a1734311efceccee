"""The services of the Host that are not JSON, and so are not RPC methods. Get one by `require`."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import Protocol


class Credentials(Protocol):
    """The `credentials` service."""

    def get(self, name: str, env: Mapping[str, str] | None = None) -> str | None:
        """A secret from `env`, which is the daemon's by default, or else from auth.json."""

    def set(self, name: str, value: str | None) -> None:
        """Store a secret in auth.json, or remove it."""


class Rpc(Protocol):
    """The `rpc` service."""

    async def serve(
        self, name: str, requests: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        """Speak JSON-RPC with the caller `name`, one JSON text a message.

        When `requests` ends, those still pending are answered. Cancel this to abort them.
        """

"""The Host's services whose values are not JSON, and so are not RPC methods."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import Protocol


class Credentials(Protocol):
    """The `credentials` service, which reads and stores secrets."""

    def get(self, name: str, env: Mapping[str, str] | None = None) -> str | None:
        """Return a secret from `env`, which is the daemon's by default, or else from auth.json."""

    def set(self, name: str, value: str | None) -> None:
        """Store a secret in auth.json, or remove it if `value` is None."""


class Rpc(Protocol):
    """The `rpc` service, which serves the Host's methods over a transport of the plugin's."""

    async def serve(
        self, name: str, requests: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        """Serve JSON-RPC to the caller `name`. Each message is one JSON text.

        When `requests` ends, the pending requests are still answered. Cancel this to abort them.
        """

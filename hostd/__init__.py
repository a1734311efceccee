"""A long-running host for AI agents.

Every command imports this package first, so its exports are loaded only when they are asked for.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hostd.client import Client, RpcError, SyncClient

__all__ = ["Client", "RpcError", "SyncClient"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import hostd.client

    return getattr(hostd.client, name)

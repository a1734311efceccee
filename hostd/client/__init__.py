"""Talks to a Host, starting it if need be. This is all that a plugin's subcommand may import.

`types` describes results and events, and `terminal` prints them safely. `lifecycle`, `hand_over`
and `Reply` are not public.
"""

from typing import TYPE_CHECKING

from ._connect import connect
from ._connect import hand_over as hand_over
from ._errors import ClientError, Disconnected, RpcError, UsageError
from ._protocol import Reply as Reply
from ._schema_file import read_schema
from ._sync import SyncClient, stop_daemon

if TYPE_CHECKING:
    from ._async import Client

__all__ = [
    "Client",
    "ClientError",
    "Disconnected",
    "RpcError",
    "SyncClient",
    "UsageError",
    "connect",
    "read_schema",
    "stop_daemon",
]


def __getattr__(name: str) -> object:
    if name != "Client":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._async import Client  # anyio takes longer to import than a command takes to run

    return Client

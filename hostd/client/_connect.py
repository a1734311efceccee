"""How a command connects: like any client, but it also notices a daemon left from before."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from hostd.build import build_id

from ._errors import ClientError, Disconnected
from ._lifecycle import HomePath, attempts
from ._sync import SyncClient
from .terminal import warn

if TYPE_CHECKING:
    from .types import HostInfo

_ANSWER_WITHIN = 30.0


def connect(home: HomePath = None) -> SyncClient:
    """Connect, starting the daemon if need be.

    An idle daemon of another build is replaced. A busy one is kept, with a warning on stderr.
    """
    client, info = _greet(home)
    if info["build"] == build_id():
        return client
    if info["busy"]:
        warn("The daemon is of another build, and busy. Run `hostd restart` when its work is done.")
        return client
    warn("Restarting the daemon, which is of another build.")
    with client, suppress(Disconnected):
        client.shutdown()
    return _greet(home, leaving=info["pid"])[0]


def _greet(home: HomePath, leaving: int | None = None) -> tuple[SyncClient, HostInfo]:
    """A connection that has answered, to a daemon that is not on its way out."""
    tries = attempts("The daemon keeps closing the connection. Its home has logs/.")
    while True:
        next(tries)
        client = SyncClient(home)
        try:
            info = client.call("host.info", timeout=_ANSWER_WITHIN)
        except Disconnected:
            info = None
        except BaseException as error:
            client.close()
            if isinstance(error, TimeoutError):
                raise ClientError(f"{error} Is the daemon suspended?") from None
            raise
        if info and info["pid"] != leaving:
            return client, info
        client.close()

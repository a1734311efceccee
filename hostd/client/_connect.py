"""How a command connects: like any client, but it also notices a daemon left from before."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from hostd.build import build_id

from ._errors import ClientError
from ._sync import SyncClient, unless_leaving
from .lifecycle import HomePath, attempts
from .terminal import warn

if TYPE_CHECKING:
    from .types import HostInfo

_ANSWER_WITHIN = 30.0


def connect(home: HomePath = None) -> SyncClient:
    """Connect, starting the daemon if need be.

    An idle daemon of another build is replaced. A busy one is kept, with a warning on stderr.
    A daemon that lacks variables which its configuration has come to name is offered ours.
    """
    client, info = _greet(home)
    if info["build"] == build_id():
        return client
    if info["busy"]:
        warn("The daemon is of another build, and busy. Run `hostd restart` when its work is done.")
        return client
    warn("Restarting the daemon, which is of another build.")
    with client, unless_leaving():
        client.shutdown()
    return _greet(home, leaving=info["pid"])[0]


def _greet(home: HomePath, leaving: int | None = None) -> tuple[SyncClient, HostInfo]:
    """A connection that has answered, to a daemon that is not on its way out."""
    tries = attempts("The daemon keeps closing the connection. Its home has logs/.")
    while True:
        next(tries)
        with unless_leaving(), ExitStack() as unwanted:
            client = unwanted.enter_context(SyncClient(home, reconnect=False))
            try:
                info = client.call("host.info", timeout=_ANSWER_WITHIN)
            except TimeoutError as error:
                raise ClientError(f"{error} Is the daemon suspended?") from None
            if info["pid"] != leaving:
                if info.get("wants_environment"):
                    client.call("host.offer_environment", {"env": os.environ})
                unwanted.pop_all()
                return client, info

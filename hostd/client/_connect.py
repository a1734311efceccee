"""How a command connects: like any client, but it also notices a daemon left from before."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from hostd.build import build_id
from hostd.home import Home

from ._errors import ClientError, Disconnected, RpcError
from ._sync import SyncClient, unless_leaving
from .lifecycle import HomePath, attempts
from .terminal import warn

if TYPE_CHECKING:
    from .types import HostInfo

_ANSWER_WITHIN = 30.0


class _RolledBack(ClientError):
    """A new build passed its trial and then failed, so the old one serves again."""


def connect(home: HomePath = None, *, reconnect: bool = True) -> SyncClient:
    """Connect, starting the daemon if need be. `reconnect` is as for `SyncClient`.

    An idle daemon of another build is replaced. A busy one is kept, with a warning on stderr.
    A daemon that lacks variables which its configuration has come to name is offered ours.
    """
    client = _to_this_build(home)
    client._exchange.reconnect = reconnect  # not before: a greeting must notice a daemon that left
    return client


def _to_this_build(home: HomePath) -> SyncClient:
    client, info = _greet(home)
    if info["build"] == build_id():
        return client
    if info["busy"]:
        warn("The daemon is of another build, and busy. `hostd restart` hands its work over.")
        return client
    warn("Restarting the daemon, which is of another build.")
    leaving = None
    with client, unless_leaving():
        try:
            if hand_over(client, home, lambda _: None) is None:
                leaving = info["pid"]
                client.shutdown()
        except _RolledBack as error:
            warn(str(error))
        except RpcError as error:
            if error.kind == "restart_failed":
                warn(str(error))
            elif error.kind != "busy":  # else another command is restarting it
                raise
    return _greet(home, leaving)[0]


def hand_over(
    client: SyncClient, home: HomePath, on_wait: Callable[[Sequence[str]], None]
) -> int | None:
    """Restart the daemon as this build, and return how many turns go on. None if it is too old."""
    from hostd.environment import daemon_environment

    params = {"python": sys.executable, "env": daemon_environment(Home(home))}
    reply = client.send("host.restart", params)
    while not reply.done:
        client.receive()
        for notification in client.take_notifications():
            if notification["method"] == "host.waiting":
                on_wait(notification["params"]["work"])
    try:
        turns: int = reply.result()["turns"]
    except RpcError as error:
        if error.kind == "method_not_found":
            return None
        raise
    try:
        cause = client.info().get("restart_error")  # the next process answers
    except Disconnected:
        raise ClientError(f"The new daemon did not start. See {Home(home).logs}.") from None
    if cause:
        raise _RolledBack(
            f"The new build did not start: {cause}\nThe old one goes on, with all its turns."
            f" Fix that and try again. See {Home(home).logs}."
        )
    return turns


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

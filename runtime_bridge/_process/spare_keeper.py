"""Reuses a keeper for several children, since forking one costs more than a short command."""

from __future__ import annotations

import os
import signal
import socket
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from .._kernel.context import set_during
from .._kernel.resource import Resource

if TYPE_CHECKING:
    import asyncio

    from .._kernel.scope import Scope
    from .fork_server import ForkServer

_EXIT_TIMEOUT = 1.0

spare_holder: ContextVar[Scope | None] = ContextVar("spare_holder", default=None)


def reusing_keepers(scope: Scope) -> AbstractContextManager[None]:
    """Keep in `scope` the keepers of the children that a `with` block starts, for reuse."""
    return set_during(spare_holder, scope)


class SpareKeeper(Resource):
    """An idle keeper, which has no children. It exits when its channel is closed."""

    def __init__(self, scope: Scope, channel: socket.socket, pid: int, parent: int) -> None:
        super().__init__(scope, "keeper", f"spare (pid {pid})", __file__)
        self._channel = channel
        self._pid = pid
        self._parent = parent
        self._deadline: asyncio.TimerHandle | None = None
        scope.supervisor.add_reader(channel.fileno(), self._on_exit)

    @classmethod
    def take_from(cls, scope: Scope, fork_server: ForkServer) -> socket.socket | None:
        """Take an idle keeper, and return its channel. The caller must close it."""
        for held in scope.stack:
            if isinstance(held, cls) and held._is_usable(fork_server):
                held._end()
                return held._channel
        return None

    def release(self) -> None:
        if not (self.ended or self._deadline):
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            self._deadline = self.scope.supervisor.call_later(_EXIT_TIMEOUT, self._kill)

    def has_grace_period(self) -> bool:
        return True

    def _is_usable(self, fork_server: ForkServer) -> bool:
        """Return whether the keeper is alive and still a child of the fork server.

        An orphaned keeper's children would not count as the Host's descendants, and so would be
        allowed to connect to its socket.
        """
        try:
            self._channel.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return fork_server.runs_as(self._parent)
        except OSError:
            pass
        return False  # it has died

    def _kill(self) -> None:
        with suppress(OSError):  # it was stopped
            os.kill(self._pid, signal.SIGKILL)
        self._on_exit()

    def _on_exit(self) -> None:
        self._end()
        self._channel.close()

    def _end(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self.scope.supervisor.loop.remove_reader(self._channel.fileno())
        super()._end()

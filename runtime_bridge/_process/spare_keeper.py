"""Lets one keeper serve child after child, since forking one costs more than a short command."""

from __future__ import annotations

import os
import signal
import socket
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from .._kernel.context import Setting
from .._kernel.resource import Resource

if TYPE_CHECKING:
    import asyncio

    from .._kernel.scope import Scope

_EXIT_TIMEOUT = 1.0

spare_holder: ContextVar[Scope | None] = ContextVar("spare_holder", default=None)


def reusing_keepers(scope: Scope) -> AbstractContextManager[None]:
    """The keepers of the children that this block starts stay in `scope`, for its next ones."""
    return Setting(spare_holder, scope)


class SpareKeeper(Resource):
    """A keeper with no children. It exits when its channel ends."""

    def __init__(self, scope: Scope, channel: socket.socket, pid: int, parent: int) -> None:
        super().__init__(scope, "keeper", f"spare (pid {pid})", __file__)
        self._channel = channel
        self._pid = pid
        self._parent = parent
        self._deadline: asyncio.TimerHandle | None = None
        kernel = scope.kernel
        kernel.context.copy().run(kernel.loop.add_reader, channel.fileno(), self._on_exit)

    @classmethod
    def take_from(cls, scope: Scope) -> socket.socket | None:
        """The channel to one, which becomes the caller's."""
        for held in scope.stack:
            if isinstance(held, cls) and held._is_fit():
                held._end()
                return held._channel
        return None

    def release(self) -> None:
        if not (self.ended or self._deadline):
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            self._deadline = self.scope.kernel.call_later(_EXIT_TIMEOUT, self._kill)

    def holds_process(self) -> bool:
        return True

    def _is_fit(self) -> bool:
        """An orphan's tree would not count as the Host's, and so could connect to its socket."""
        try:
            self._channel.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return self.scope.kernel.fork_server.runs_as(self._parent)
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
        self.scope.kernel.loop.remove_reader(self._channel.fileno())
        super()._end()

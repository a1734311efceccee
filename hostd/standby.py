"""Keeps the old build ready during a restart, until the new one has started.

The daemon forks before it calls `exec`. The copy, the standby, passes the inheritance to the new
program and keeps the lock and the sockets open. If the new program fails, the standby serves again.
It has the old code in memory, so this also works after an upgrade that replaced the files.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from .host import Inheritance
from .rpc.methods.restart import Successor
from .wire import decode_line, encode_line

START_SECONDS = 180.0
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_STARTED = b"\0"
_MAX_CAUSE = 4 << 10
# Keeps the process id that a service manager or a shell watches, for as long as the standby serves.
_WAIT_FOR_STANDBY = """
import os, signal, sys
standby, *stops = map(int, sys.argv[1:])
for number in stops:
    signal.signal(number, lambda number, _: os.kill(standby, number))
signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
sys.exit(os.waitpid(standby, 0)[1] != 0)
"""


def become(successor: Successor, command: list[str], inheritance: Inheritance) -> str:
    """Replace this program. It returns only in the standby, with the reason why that failed."""
    ours, theirs = socket.socketpair()
    daemon = os.getpid()
    if not (pid := os.fork()):
        ours.close()
        with theirs:
            return _stand_by(theirs, daemon, inheritance)
    for descriptor in (ours.fileno(), *inheritance["descriptors"].values()):
        os.set_inheritable(descriptor, True)
    source = ("--inherit", str(ours.fileno()), str(pid))
    try:
        os.execve(successor.python, [*command, *source], successor.env)
    except OSError as error:
        for descriptor in inheritance["descriptors"].values():
            os.close(descriptor)
        Standby(ours.detach(), pid).give_back(str(error))


def _stand_by(channel: socket.socket, daemon: int, inheritance: Inheritance) -> str:
    said, cause = b"", "it ended without a word"
    channel.settimeout(START_SECONDS)
    try:
        with suppress(ConnectionError):
            channel.sendall(encode_line(inheritance))
        with suppress(ConnectionError):
            while part := channel.recv(_MAX_CAUSE):  # to the end, by which it has let go of all
                said += part
    except TimeoutError:
        if said != _STARTED and os.getppid() == daemon:
            os.kill(daemon, signal.SIGKILL)
        with suppress(OSError):
            said += channel.recv(_MAX_CAUSE)
        cause = f"it was not ready after {START_SECONDS:.0f} s"
    if said == _STARTED:
        os._exit(0)
    return said.decode(errors="replace") or cause


class Standby:
    """The old build's process, as the new program sees it."""

    def __init__(self, descriptor: int, pid: int) -> None:
        self._channel = socket.socket(fileno=descriptor)
        self._channel.set_inheritable(False)
        self._pid = pid
        self.dismissed = False

    def inheritance(self) -> Inheritance:
        with self._channel.makefile("rb") as lines:
            inheritance: Inheritance = decode_line(lines.readline())
        for each in inheritance["descriptors"].values():
            os.set_inheritable(each, False)
        return inheritance

    def dismiss(self) -> None:
        """End it. No turn may go on before this, or the standby would repeat its steps."""
        self.dismissed = True
        with self._channel, suppress(ConnectionError):
            self._channel.sendall(_STARTED)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)

    def give_back(self, cause: str) -> NoReturn:
        """Let it serve again. This process only waits for it, and passes signals on."""
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            signal.alarm(0)
            self._channel.sendall(cause.encode(errors="replace")[:_MAX_CAUSE])
            numbers = [str(int(each)) for each in (self._pid, *STOP_SIGNALS)]
            os.execv(sys.executable, [sys.executable, "-ISc", _WAIT_FOR_STANDBY, *numbers])
        finally:
            os._exit(1)

"""The Host's end of the fork server in `_keeper.py`: the only process that it starts directly."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio

START, TERMINATE, KILL = b"S", b"T", b"K"

_SCRIPT = Path(__file__).with_name("_keeper.py")
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class ForkServer:
    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def pid(self) -> int | None:
        return self._running[0].pid if self._running else None

    def runs_as(self, pid: int) -> bool:
        return self._running is not None and self.pid == pid and self._running[0].poll() is None

    def start(self) -> socket.socket:
        """Start the server, again if it was killed, and return the socket that it listens to."""
        if self._running and self._running[0].poll() is not None:
            self._discard()
        if self._running is None:
            ours, theirs = socket.socketpair()
            ours.setblocking(False)
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", _SCRIPT, str(theirs.fileno()), str(os.getpid())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd="/",
                    env={
                        name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ
                    },
                    start_new_session=True,
                )
            self._running = process, ours
        return self._running[1]

    async def fork_keeper(self, channel: socket.socket) -> None:
        async with self._lock:
            while True:
                control = self.start()
                try:
                    socket.send_fds(control, [START], [channel.fileno()])
                    return
                except BlockingIOError:
                    await anyio.wait_writable(control)
                except ConnectionError:
                    self._discard()

    async def aclose(self) -> None:
        if self._running:
            control = self._running[1]
            try:
                with suppress(OSError):
                    control.send(KILL)
                await anyio.wait_readable(control)
            finally:
                self._discard()

    def _discard(self) -> None:
        assert self._running
        process, control = self._running
        self._running = None
        control.close()
        process.kill()
        process.wait()

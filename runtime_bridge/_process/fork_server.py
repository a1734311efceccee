"""The Host's side of the fork server, which runs `_keeper.py`."""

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
    """Starts, restarts and stops the fork server: the only process the Host starts directly."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def pid(self) -> int | None:
        """The server's pid, or None if it has not been started."""
        return self._running[0].pid if self._running else None

    def start(self) -> socket.socket:
        """Start the server unless it is running, and return its control socket."""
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
        """Ask the server for a new keeper, which takes its orders on `channel`."""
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
        """Stop the server, and wait until it has killed every remaining descendant."""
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

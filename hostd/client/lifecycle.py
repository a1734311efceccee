"""Finds the daemon of a home, or starts it.

Two locks keep this simple. The daemon holds `hostd.lock` for as long as it lives. Whoever starts
one holds `start.lock` meanwhile, so that ten commands at once start one interpreter.
"""

from __future__ import annotations

import fcntl
import os
import selectors
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from hostd.home import Home

from ._errors import ClientError, Disconnected

HomePath: TypeAlias = str | os.PathLike[str] | None
"""None means `$HOSTD_HOME`, or else `~/.hostd`."""

DAEMON_TIMEOUT = 60.0
"""Seconds that a daemon may take to start or to stop."""
SUCCESSOR_WITHIN = 5.0
_RECONNECT_PAUSE = 0.05

# Runs its arguments as an orphan, which no caller has to reap. The starter's ignored and blocked
# signals (`nohup`, `&`) and a loose umask would otherwise reach every command of every session.
# A strict umask stays, since loosening it could expose the user's files.
_DETACH = """
import os, signal, sys
os.umask(os.umask(0) & 0o077 | 0o022)
catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, setsigdef=catchable, setsigmask=())
"""


def open_socket(home: HomePath = None, *, start: bool = True) -> socket.socket:
    """A connection to the home's daemon, which is started unless `start` is false."""
    place = Home(home)
    try:
        connection = _dial(place) or (_start(place) if start else None)
    except OSError as error:
        raise ClientError(
            f"Cannot use {place.path} as hostd's home: {error.strerror or error}. "
            "Set HOSTD_HOME to a folder of your own."
        ) from error
    if connection is None:
        raise Disconnected(f"No daemon is running in {place.path}.")
    return connection


def reopen_socket(home: HomePath, *, start: bool) -> socket.socket:
    """A connection in place of one that broke.

    A daemon that crashed is started again if `start` is true. One that was stopped stays stopped,
    but a successor has a few seconds to appear.
    """
    place, last_alive = Home(home), time.monotonic()
    for _ in attempts("The daemon does not take connections.", Disconnected):
        time.sleep(_RECONNECT_PAUSE)  # in which a Host also ends what the old connection held
        if connection := _dial(place):
            return connection
        if is_alive(place):
            last_alive = time.monotonic()
        elif start and place.socket.exists():  # a daemon that stops in order removes it
            return open_socket(home)
        elif time.monotonic() - last_alive > SUCCESSOR_WITHIN:
            break
    raise Disconnected("The connection to the Host closed: it stopped or was killed.")


@contextmanager
def private_host(home: HomePath = None) -> Iterator[socket.socket]:
    """A connection to a Host that serves nobody else, and is gone when the block ends."""
    import subprocess

    place = Home(home)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, _open_output(place) as output:
            earlier_output = output.tell()
            host = subprocess.Popen(
                _daemon_command(place, "--connection-fd", str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the client, which cancels the turn
            )
        try:
            yield ours
        except Disconnected as error:
            cause = _last_output_line(place, earlier_output)
            raise Disconnected(f"The Host ended: {cause}\nSee {place.logs}.") from error
        finally:
            ours.close()
            try:
                host.wait(DAEMON_TIMEOUT)
            finally:
                host.kill()
                host.wait()


def is_alive(home: Home) -> bool:
    """Whether a daemon exists, even one that does not listen yet, or any more."""
    try:
        with home.lock.open("rb") as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def attempts(failure: str, error: type[ClientError] = ClientError) -> Iterator[None]:
    """Paces a loop that waits for another process, and raises once that has taken too long."""
    deadline = time.monotonic() + DAEMON_TIMEOUT
    while time.monotonic() < deadline:
        yield
        time.sleep(0.01)
    raise error(failure)


def _dial(home: Home) -> socket.socket | None:
    with suppress(FileNotFoundError, ConnectionRefusedError), ExitStack() as unless_connected:
        connection = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
        with home.socket_address() as address:
            connection.connect(address)
        unless_connected.pop_all()
        return connection
    return None


def _start(home: Home) -> socket.socket | None:
    home.create()
    with (home.path / "start.lock").open("ab") as start_lock:
        for _ in attempts(
            f"No daemon listened on {home.socket} within {DAEMON_TIMEOUT:.0f} s. "
            f"See {home.logs}, and end the process that holds {home.lock}."
        ):
            if connection := _dial(home):
                return connection
            if _try_lock(start_lock, fcntl.LOCK_EX) and not is_alive(home):
                _spawn(home)
    return None


def _spawn(home: Home) -> None:
    """Start a daemon, and wait until it listens or has found that another one does."""
    import subprocess

    from hostd.environment import daemon_environment

    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as ready:
        with os.fdopen(write_end, "wb"), _open_output(home) as output:
            earlier_output = output.tell()
            daemon = _daemon_command(home, "--on-demand", "--ready-fd", str(write_end))
            subprocess.call(
                [sys.executable, "-I", "-S", "-c", _DETACH, *daemon],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=daemon_environment(home),
                pass_fds=[write_end],
                start_new_session=True,
            )
        answer = _read_readiness(ready)
    if answer not in ("ready", "busy"):
        cause = answer or _last_output_line(home, earlier_output)
        raise ClientError(f"The daemon did not start: {cause}\nSee {home.logs}.")


def _last_output_line(home: Home, earlier_output: int) -> str:
    said = _output_path(home).read_bytes()[earlier_output:].decode(errors="replace")
    return said.strip().rpartition("\n")[2].removeprefix("hostd: ") or "it printed nothing"


def _read_readiness(pipe: BinaryIO) -> str:
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        if not selector.select(DAEMON_TIMEOUT):
            return f"it was not ready after {DAEMON_TIMEOUT:.0f} s"
    return os.read(pipe.fileno(), 1 << 16).decode(errors="replace").strip()


def _daemon_command(home: Home, *flags: str) -> list[str]:
    return [sys.executable, "-P", "-m", "hostd.daemon", "--home", str(home.path), *flags]


def _output_path(home: Home) -> Path:
    return home.logs / "daemon.out"


def _open_output(home: Home) -> BinaryIO:
    """The file for what bypasses the daemon's own log, such as a crash at import."""
    home.create()
    home.logs.mkdir(mode=0o700, exist_ok=True)
    path = _output_path(home)
    if path.exists() and path.stat().st_size > 1 << 20:
        path.replace(f"{path}.1")
    return path.open("ab")


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

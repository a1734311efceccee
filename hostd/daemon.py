"""The daemon's process: one per home, from taking the lock to exiting.

A restart replaces the program with `exec`. The process id, the lock and the listening sockets stay,
so no connection is refused, and a service manager sees no exit. `standby.py` has that step.
"""

import argparse
import asyncio
import fcntl
import gc
import json
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog
import uvloop

from runtime_bridge import HostError
from runtime_bridge.kernel import describe

from . import logs
from .heap import share_one_arena
from .home import Home
from .host import Host, Inheritance
from .rpc.methods.restart import FORMAT
from .standby import STOP_SIGNALS, Standby, become

IDLE_EXIT_SECONDS = 30 * 60.0
SHUTDOWN_SECONDS = 60

_REACHABLE_POLL = 0.25
_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # Python's 700 would mean several collections in each turn

Announce = Callable[[str], None]


def serve(home: Home) -> NoReturn:
    """Run in the foreground until a signal or `host.shutdown`."""

    def announce(state: str) -> None:
        wording = {
            "ready": f"serving on {home.socket}",
            "busy": f"a daemon already serves {home.path}. `hostd stop` stops it.",
        }
        print(f"hostd: {wording.get(state, state)}", file=sys.stderr, flush=True)

    _run(home, announce, foreground=True)


def _run(
    home: Home,
    announce: Announce,
    *,
    foreground: bool = False,
    idle_exit: float | None = None,
    connection: socket.socket | None = None,
    standby: Standby | None = None,
) -> NoReturn:
    code, cause = 1, f"it crashed; see {home.logs}"
    share_one_arena()
    gc.freeze()  # the imported modules stay, so no collection needs to scan them
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        inherited = standby.inheritance() if standby else None
        home.create()
        lock = _HomeLock(home)
        if not (connection or inherited or lock.take(attempts=20)):
            announce("busy")
            os._exit(code)
        logs.configure(home, also_to_terminal=foreground)
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        flags = ["--on-demand"] * bool(idle_exit) + ["--foreground"] * foreground
        while True:  # more than once only as the standby of a restart that failed
            if inherited:
                lock.keep(inherited["descriptors"]["lock"])
            living = _live(home, lock, announce, idle_exit, connection, inherited, standby)
            host = uvloop.new_event_loop().run_until_complete(living)
            if not (successor := host.successor):
                break
            inherited, standby = host.inheritance, None
            inherited["descriptors"]["lock"] = os.dup(lock.descriptor)
            resource.setrlimit(resource.RLIMIT_NOFILE, limit)
            signal.alarm(0)
            inherited["failure"] = become(successor, successor.command(home, *flags), inherited)
            structlog.get_logger().error("the new build failed", cause=inherited["failure"])
        code = 0
    except (HostError, OSError) as error:
        announce(cause := str(error))
    except Exception as error:
        cause = describe(error)
        structlog.get_logger().exception("the daemon crashed")
        announce(f"crashed; see {home.logs}")
    finally:
        if standby and not standby.dismissed:
            standby.give_back(cause)
        # Not sys.exit: that waits for threads, and a plugin may have left one that never ends.
        os._exit(code)


async def _trial(home: Home, inherited: Inheritance) -> NoReturn:
    """Start a private Host and stop it. The last line tells a daemon whether it could take over."""
    async with Host(home, owns_process=True, private=True, inherited=inherited) as host:
        described = host.loader.list_plugins()["plugins"]
        failed = {each["name"]: each["reason"] for each in described if each["state"] == "failed"}
    report = {"format": FORMAT, "config_error": host.config.error, "failed_plugins": failed}
    print(f"\n{json.dumps(report)}", flush=True)
    os._exit(0)


class _HomeLock:
    """The lock of the one daemon of a home. It is held until the process ends, however it does."""

    def __init__(self, home: Home) -> None:
        self._path = home.lock
        self._held: os.stat_result | None = None
        self.descriptor = -1
        os.register_at_fork(after_in_child=self._let_go)

    def keep(self, descriptor: int) -> None:
        """Hold a descriptor that is locked already."""
        self.descriptor, self._held = descriptor, os.fstat(descriptor)

    def take(self, attempts: int) -> bool:
        """Whether this process has the lock now. A lock file that was removed is made again."""
        with suppress(FileNotFoundError):
            if self._held and os.path.samestat(self._held, self._path.stat()):
                return True
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        for _ in range(attempts):  # a client that only probes the lock holds it for a moment
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.keep(descriptor)
                return True
            time.sleep(0.01)
        os.close(descriptor)
        return False

    def _let_go(self) -> None:
        with suppress(OSError):
            os.close(self.descriptor)
        self.descriptor = -1


async def _live(
    home: Home,
    lock: _HomeLock,
    announce: Announce,
    idle_exit: float | None,
    connection: socket.socket | None,
    inherited: Inheritance | None,
    standby: Standby | None,
) -> Host:
    private, on_demand = connection is not None, idle_exit is not None
    host = Host(home, owns_process=True, private=private, on_demand=on_demand, inherited=inherited)
    signalled = asyncio.Event()

    def stop() -> None:
        signalled.set()
        host.stop_requested.set()

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    async with host:
        _allow_many_descriptors()
        if connection:
            await host.listener.adopt(connection, host.stop_requested.set)
        else:
            await host.listen()
            _stay_reachable(host, lock)
        if standby:
            standby.dismiss()
        host.resume_turns()
        if idle_exit:
            _exit_when_idle(host, idle_exit)
        host.bridge.log.info("started", pid=os.getpid())
        announce("ready")
        await host.stop_requested.wait()
        host.bridge.log.info("stopping")
        signal.alarm(SHUTDOWN_SECONDS)  # fatal, even if a plugin blocks the loop
    host.bridge.log.info("restarting" if host.successor else "stopped")
    # A blocked signal outlasts `exec`, so the next program ends the suspended turns in order.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    if signalled.is_set():
        signal.raise_signal(signal.SIGTERM)
    return host


def _allow_many_descriptors() -> None:
    """After the fork server's start, so that commands keep the limit that programs expect."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _stay_reachable(host: Host, lock: _HomeLock) -> None:
    """Bring back a removed socket or lock. Stop if the home is no longer this daemon's."""
    home, log = host.home, host.bridge.log
    folder = home.path.stat()

    async def restore() -> bool:
        if not (home.path.is_dir() and os.path.samestat(folder, home.path.stat())):
            return False
        if (locked := lock.take(attempts=3)) and not host.listener.is_bound(home):
            await host.listen()
            log.warning("the socket was removed, and is back")
        return locked

    async def check() -> None:
        if host.successor or (host.listener.is_bound(home) and home.lock.exists()):
            return
        await asyncio.sleep(_REACHABLE_POLL)  # the whole home may be about to go
        with suppress(OSError):  # a full disk, say: the next check tries again
            if not (host.stop_requested.is_set() or await restore()):
                log.warning("the home was removed, or another daemon serves it")
                host.stop_requested.set()

    host.bridge.every(_REACHABLE_POLL, check)


def _exit_when_idle(host: Host, seconds: float) -> None:
    def check() -> None:
        if host.status.clients or host.status.busy or host.loader.keeping_daemon_up:
            host.listener.last_active = time.monotonic()
        idle_for = time.monotonic() - host.listener.last_active
        if idle_for >= seconds:
            host.stop_requested.set()

    host.bridge.every(min(seconds / 4, 5.0), check)


def main() -> NoReturn:
    parser = argparse.ArgumentParser(description="The daemon, as hostd's commands start it.")
    parser.add_argument("--home")
    parser.add_argument("--on-demand", action="store_true", help="exit when idle")
    parser.add_argument("--ready-fd", type=int, help="where to say ready, busy or an error")
    parser.add_argument("--connection-fd", type=int, help="serve only this socket")
    parser.add_argument("--foreground", action="store_true", help="also log to the terminal")
    parser.add_argument(
        "--inherit", type=int, nargs=2, help="the channel to a standby, and its pid"
    )
    parser.add_argument("--trial", type=json.loads, help="try starting, with this inheritance")
    args = parser.parse_args()
    if args.trial is not None:
        logs.configure(Home(args.home), also_to_terminal=False)
        uvloop.new_event_loop().run_until_complete(_trial(Home(args.home), args.trial))

    def announce(state: str) -> None:
        if args.ready_fd is not None:
            with suppress(OSError), os.fdopen(args.ready_fd, "w") as pipe:
                args.ready_fd = None
                pipe.write(f"{state}\n")
        elif state != "ready":
            print(f"hostd: {state}", file=sys.stderr, flush=True)

    idle_exit = float(os.environ.get("HOSTD_IDLE_EXIT") or IDLE_EXIT_SECONDS)
    _run(
        Home(args.home),
        announce,
        foreground=args.foreground,
        standby=Standby(*args.inherit) if args.inherit else None,
        idle_exit=idle_exit if args.on_demand else None,
        connection=None if args.connection_fd is None else socket.socket(fileno=args.connection_fd),
    )


if __name__ == "__main__":
    main()

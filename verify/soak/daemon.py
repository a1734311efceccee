"""A daemon under a cap on memory and processor time, and what it wrote and left behind."""

import ctypes
import json
import os
import resource
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from ..kit import CHECKOUT, Daemon, NotRun, descendants, wait_until

WIRE_APIS = ("responses", "chat", "anthropic")
MEMORY_CAP_MIB = 1_536
CPU_CAP_SECONDS = 1_200
MAX_HOLD_MS = 100

_PR_SET_CHILD_SUBREAPER = 36


class CappedDaemon(Daemon):
    """A daemon with capped memory and processor time.

    The caps are set once it serves, so they bind the Host and not the programs that it runs.
    """

    def __enter__(self) -> Self:
        if sys.platform != "linux":
            raise NotRun("the soak's caps and its search for orphans need Linux")
        return super().__enter__()

    def start(self) -> None:
        super().start()
        resource.prlimit(self.pid, resource.RLIMIT_DATA, (MEMORY_CAP_MIB << 20,) * 2)
        resource.prlimit(self.pid, resource.RLIMIT_CPU, (CPU_CAP_SECONDS,) * 2)

    def kill_while_it_starts(self, seconds: float) -> None:
        with self.killed_after(seconds), suppress(RuntimeError):
            super().start()
        self.stop(kill=True)

    @contextmanager
    def killed_after(self, seconds: float) -> Iterator[None]:
        (timer := threading.Timer(seconds, self.kill)).start()
        try:
            yield
        finally:
            timer.cancel()

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def configure(self, toml: str) -> None:
        with (self.home / "config.toml").open("a") as file:
            file.write(f"{toml}\n")

    def add_providers(self, settings: str = "") -> None:
        """One for each wire format, so that the model `chat:scripted` speaks Chat Completions."""
        for name in WIRE_APIS:
            url = f'base_url = "{self.model.url}"'
            self.configure(f'[model_providers.{name}]\n{url}\nwire_api = "{name}"\n{settings}')

    def add_loop_probe(self) -> None:
        """Load the plugin behind `longest_hold` at the next start."""
        path = json.dumps(str(Path(__file__).with_name("loop_probe.py")))
        self.configure(f'[plugins.loop_probe]\npath = {path}\nisolation = "none"')

    def longest_hold(self) -> dict[str, Any]:
        """The most CPU time that the loop took at once since the last call, and where."""
        hold = dict(self.call("probe.take"))
        assert hold["pid"] == self.pid, "the probe measures the Host's own loop"
        return hold

    def cpu_seconds(self) -> float:
        """What the daemon and all its descendants have used, the ended ones included."""
        total, daemon = 0.0, psutil.Process(self.pid)
        for process in (daemon, *daemon.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    def harness(self, module: str, *arguments: str) -> dict[str, Any]:
        """The entry under `harnesses` for a module of the package `harness`."""
        argv = ["-Sm", f"{__package__}.harness.{module}", *arguments]
        return {"command": self.python, "args": argv, "env": {"PYTHONPATH": str(CHECKOUT)}}

    def dial(self) -> socket.socket:
        """A bare connection, for clients that do not behave."""
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.home / "hostd.sock"))
        return connection

    def logged_errors(self) -> Counter[str]:
        """What its log has at the level of an error, or with a traceback."""
        errors: Counter[str] = Counter()
        for file in (self.home / "logs").glob("hostd.log*"):
            for line in file.read_text(errors="replace").splitlines():
                with suppress(ValueError):
                    entry = json.loads(line)
                    if entry["level"] in ("error", "critical") or "exception" in entry:
                        cause = str(entry.get("exception") or entry.get("error") or "")
                        errors[f"{entry['event']}: {cause.strip()[-160:]}"] += 1
        return errors

    def peak_rss_mib(self) -> int:
        with open(f"/proc/{self.pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM"))


def request(method: str, request_id: int = 1, /, **params: Any) -> bytes:
    """One line of JSON-RPC."""
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


@contextmanager
def adopting_orphans() -> Iterator[None]:
    """In this block, whatever outlives a daemon becomes a child of this process, and so is seen."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "this process cannot become a subreaper")
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def orphans(seconds: float) -> list[str]:
    """What still runs that long after the daemon's end. It is killed, so that it counts once."""

    def reap() -> bool:
        for child in psutil.Process().children():
            with suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
        return not psutil.Process().children()

    if wait_until(reap, seconds):
        return []
    left = list(descendants(os.getpid()).values())
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    wait_until(reap)
    return left

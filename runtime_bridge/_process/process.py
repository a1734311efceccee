"""A child process and all its descendants, as one resource. Every process starts here."""

from __future__ import annotations

import asyncio
import errno
import os
import signal
import socket
import termios
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

import anyio

from .._kernel.resource import Resource
from ..protocol.errors import SpawnError
from .executions import connect_judge
from .fork_server import KILL, START, TERMINATE, ForkServer
from .launch import Launch
from .pipes import PipeReader, PipeWriter

if TYPE_CHECKING:
    from .._kernel.scope import Scope

_KILL_TIMEOUT = 3.0
_TERMINAL_SIZE = 40, 120


class Process(Resource):
    """A child process and its descendants, owned by a scope.

    Closing it closes stdin and sends SIGTERM to the whole tree, then SIGKILL after `grace` seconds.
    It leaves its scope once the whole tree has exited. Unread output can still be read after that.
    """

    name: str
    """The program's name and pid, as the census shows them."""
    pid: int = 0
    returncode: int | None = None
    """The exit code of the first process, or minus the signal that killed it."""
    left_running: int = 0
    """How many of its descendants were alive when it exited."""
    exceeded: str | None = None
    """`memory` or `temp`, if the tree was killed for using more than its `Quota`."""
    ports: dict[int, int]
    """The machine's port for each one that the tree listens on, if its `Reach` publishes them."""
    grace: float
    """Seconds between SIGTERM and SIGKILL. It can be changed until the closing starts."""
    stdin: PipeWriter | None = None
    stdout: PipeReader | None = None
    stderr: PipeReader | None = None

    def __init__(self, scope: Scope, fork_server: ForkServer, name: str, grace: float) -> None:
        super().__init__(scope, "process", name)
        self.grace = grace
        self.ports = {}
        self._fork_server = fork_server
        self._channel: socket.socket | None = None
        self._keeper_pid = 0
        self._unread = b""
        self._failure: tuple[str, int] | None = None
        self._answered = asyncio.Event()
        self._exited = asyncio.Event()
        self._next_step: asyncio.TimerHandle | None = None

    async def wait(self) -> int:
        """Wait for the first process to exit, and return its code. Descendants may remain."""
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    async def wait_ended(self) -> None:
        """Wait for the whole tree to exit."""
        await super().wait_ended()

    def release(self) -> None:
        """Start to end the whole tree, without waiting."""
        if self.ended or self._next_step:
            return
        if self.stdin:
            self.stdin.close()
        if self._answered.is_set():
            self._send_order(TERMINATE)
            self._next_step = self.scope.supervisor.call_later(self.grace, self._kill)
        else:  # the request may be half sent, so the keeper cannot read an order
            self._shut_channel()
            self._next_step = self.scope.supervisor.call_later(_KILL_TIMEOUT, self._give_up)

    async def aclose(self) -> None:
        """End the whole tree and wait for that, even if the caller is cancelled."""
        with anyio.CancelScope(shield=True):
            await super().aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def has_grace_period(self) -> bool:
        return True

    async def _start(self, launch: Launch) -> None:
        request = START + launch.encode()
        with ExitStack() as child_ends:
            descriptors = [*self._open_stdio(launch, child_ends), *launch.pass_fds]
            descriptors += launch.confinement.descriptors().values()
            if judge := launch.confinement.judge:
                descriptors.append(
                    child_ends.enter_context(connect_judge(self.scope, judge)).fileno()
                )
            await self._connect_to_keeper()
            with suppress(ConnectionError, anyio.BrokenResourceError):  # the keeper is gone
                await self._send(request, descriptors)
        await self._answered.wait()
        self.scope.ensure_open()
        if self._failure:
            raise SpawnError(launch.explain(*self._failure), errno=self._failure[1])
        if not self.pid:
            raise SpawnError(
                f"Cannot run {self.name!r}: the system refused another process.", errno=errno.EAGAIN
            )

    async def _connect_to_keeper(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._channel.setblocking(False)
            self.scope.supervisor.add_reader(self._channel.fileno(), self._on_readable)
            await self._fork_server.fork_keeper(theirs)

    async def _send(self, request: bytes, descriptors: list[int]) -> None:
        if channel := self._channel:
            sent = socket.send_fds(channel, [request], descriptors)
            if rest := request[sent:]:
                async with PipeWriter(os.dup(channel.fileno())) as writer:
                    await writer.send(rest)

    def _open_stdio(self, launch: Launch, child_ends: ExitStack) -> list[int]:
        if launch.stdio[0] == "terminal":
            ours, theirs = os.openpty()
            child_ends.callback(os.close, theirs)
            self.stdout = PipeReader(ours)
            self.stdin = PipeWriter(os.dup(ours))
            termios.tcsetwinsize(theirs, _TERMINAL_SIZE)
            modes = termios.tcgetattr(theirs)
            modes[1] &= ~termios.ONLCR  # lines end as they do in a pipe
            termios.tcsetattr(theirs, termios.TCSANOW, modes)
            return [theirs] * 3
        descriptors: list[int] = []
        for stream, how in zip(("stdin", "stdout", "stderr"), launch.stdio, strict=True):
            if isinstance(how, int):
                descriptors.append(how)
                continue
            if how == "stdout" and stream == "stderr":
                descriptors.append(descriptors[1])
                continue
            if how == "null":
                theirs = os.open(os.devnull, os.O_RDWR)
            elif stream == "stdin":
                theirs, ours = os.pipe()
                self.stdin = PipeWriter(ours)
            else:
                ours, theirs = os.pipe()
                setattr(self, stream, PipeReader(ours))
            child_ends.callback(os.close, theirs)
            descriptors.append(theirs)
        return descriptors

    def _on_readable(self) -> None:
        # A keeper that exits with an order unread resets the channel. uvloop then calls this a
        # last time, so all that is left must be read now.
        while self._channel:
            try:
                data = self._channel.recv(4096)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if data:
                self._take_lines(data)
            else:
                self._end()

    def _take_lines(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            match line.decode().split():
                case ["started", pid, keeper]:
                    self.pid, self._keeper_pid = int(pid), int(keeper)
                    self.name = f"{self.name} (pid {pid})"
                    self._answered.set()
                case ["failed", step, errno]:
                    self._failure = step, int(errno)
                    self._answered.set()
                case ["exited", code, left] if self.returncode is None:
                    self.returncode, self.left_running = int(code), int(left)
                    self._exited.set()
                case ["port", inner, "0"]:
                    del self.ports[int(inner)]
                case ["port", inner, outer]:
                    self.ports[int(inner)] = int(outer)
                case ["exceeded", limit]:
                    self.exceeded = limit

    def _send_order(self, order: bytes) -> None:
        if self._channel:
            with suppress(OSError):
                self._channel.send(order)

    def _shut_channel(self) -> None:
        if self._channel:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)

    def _kill(self) -> None:
        self._send_order(KILL)
        self._signal_keeper(signal.SIGCONT)  # the tree may have stopped it
        self._next_step = self.scope.supervisor.call_later(_KILL_TIMEOUT, self._give_up)

    def _give_up(self) -> None:
        self._report("is still running after SIGKILL")
        self._signal_keeper(signal.SIGKILL)  # the fork server inherits its tree
        self._end()

    def _signal_keeper(self, number: int) -> None:
        if self._keeper_pid:
            with suppress(OSError):
                os.kill(self._keeper_pid, number)

    def _end(self) -> None:
        if self._next_step:
            self._next_step.cancel()
        if self._channel:
            self.scope.supervisor.loop.remove_reader(self._channel.fileno())
            self._channel.close()
            self._channel = None
        if self.stdin:
            self.stdin.close()
        for reader in filter(None, (self.stdout, self.stderr)):
            reader.finish()
        self.ports = {}
        if self.returncode is None:
            self.returncode = -signal.SIGKILL
        self._answered.set()
        self._exited.set()
        super()._end()


async def open_process(
    scope: Scope, fork_server: ForkServer, launch: Launch, grace: float
) -> Process:
    """Start a process that `scope` owns. Raise `SpawnError` if it cannot be started."""
    if isinstance(launch.argv, str) or not launch.argv or not launch.argv[0]:
        raise SpawnError("A command must be a list of arguments, with the program first.")
    process = Process(scope, fork_server, os.path.basename(launch.argv[0]), grace)  # noqa: PTH119
    scope.hold(process)
    try:
        await process._start(launch)
    except BaseException as error:
        if process._channel is None and not process.ended:
            process._end()
        await process.aclose()
        if isinstance(error, OSError):
            raise SpawnError(
                f"Cannot run {process.name!r}: {error.strerror}.", errno=error.errno
            ) from error
        raise
    return process

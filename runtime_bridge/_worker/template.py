"""The Host's side of the *template*: a fork server that has already imported this package.

A worker is a fork of it, so a load does not pay for starting Python. The template is an ordinary
child of the Host, and runs only while there is a worker.
"""

import os
import socket
import sys

import anyio

from .._api.bridge import RuntimeBridge
from .._kernel.scope import Scope
from .._process.fork_server import ForkServer
from .._process.launch import Confinement, Launch, Stdio
from .._process.process import Process, open_process
from ..protocol.errors import SpawnError
from . import codec
from .inside import Assignment

_GRACE = 1.0
_TEMPLATE_ENDED = "The process that starts workers has ended. The daemon's stderr may say why."


class _Template(ForkServer):
    """One template process. It forks keepers, as the Host's own fork server does."""

    def __init__(self, process: Process, control: socket.socket) -> None:
        super().__init__()
        self.process = process
        self.control = control

    def start(self) -> socket.socket:
        return self.control

    def _discard(self) -> None:
        raise SpawnError(_TEMPLATE_ENDED)


class WorkerStarter:
    """Starts workers for one Host. `scope` owns the template, and must outlast them."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._templates: Scope | None = None
        self._template: _Template | None = None
        self._users = 0
        self._lock = anyio.Lock()

    def keep_template(self, scope: Scope) -> None:
        """Keep the template running, once it has started, until `scope` closes."""
        scope.defer(self._leave)
        self._users += 1

    async def start(self, scope: Scope, assignment: Assignment, descriptors: list[int]) -> Process:
        """Start a worker that `scope` owns. Call `keep_template` first."""
        async with self._lock:
            if self._template is None or self._template.process.returncode is not None:
                self._template = await self._start_template()
        stdio: tuple[Stdio, Stdio, Stdio] = "null", "pipe", "stdout"
        argv = [assignment.owner, codec.encode(assignment).hex()]
        launch = Launch(argv, ".", os.environ, stdio, descriptors, Confinement())
        template = self._template
        try:
            return await open_process(scope, template, launch, _GRACE)
        except SpawnError:
            if template.process.returncode is None:
                raise
            raise SpawnError(_TEMPLATE_ENDED) from None

    async def _start_template(self) -> _Template:
        self._templates = self._templates or self._scope.child("worker template")
        bridge = RuntimeBridge(self._templates)
        control, theirs = socket.socketpair()
        with theirs:
            await bridge.enter(control)
            control.setblocking(False)
            process = await bridge.open_process(
                [sys.executable, "-P", "-u", "-m", __package__],
                cwd="/",
                env=os.environ,
                stdin="null",
                stdout="null",
                stderr=2,
                grace=0,  # it ignores SIGTERM, and has nothing to save
                pass_fds=[theirs.fileno()],
            )
        return _Template(process, control)

    async def _leave(self) -> None:
        self._users -= 1
        if not self._users and (templates := self._templates):
            self._templates = self._template = None
            await templates.aclose()

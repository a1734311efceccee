"""A model's server: started by the first request, and stopped once none has come for a while.

A model takes gigabytes of memory, which an idle daemon should not hold.
"""

import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field

import anyio

from runtime_bridge import ModelError, OnDelta, Progress, RuntimeBridge

from .children import Child

START_TIMEOUT = 600.0
EXIT_TIMEOUT = 0.5
"""How long after a broken connection the server's exit may take to be seen."""


@dataclass(frozen=True, slots=True)
class ServerOptions:
    """The options that a server starts with. Requests with equal options share a server."""

    path: str
    window: int
    threads: int | None
    template: str | None = None
    temperature: float | None = None


@dataclass(frozen=True, slots=True)
class ServerAddress:
    """The URL and API key of a running server."""

    url: str
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class RunningServer:
    """One server process. It stops at the deadline of `idle`, which each request postpones."""

    child: Child
    endpoint: ServerAddress
    idle: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    @property
    def usable(self) -> bool:
        """Whether the process is alive and not about to stop."""
        return self.child.running and not self.idle.cancel_called


class LlamaServer:
    """Starts a llama.cpp server on demand, and stops it when it is idle."""

    def __init__(self, bridge: RuntimeBridge, options: ServerOptions, idle_seconds: float) -> None:
        self._bridge = bridge
        self._options = options
        self._idle_seconds = idle_seconds
        self._starting = anyio.Lock()
        self._run: RunningServer | None = None
        self._requests = 0

    @asynccontextmanager
    async def use(self, on_delta: OnDelta) -> AsyncIterator[ServerAddress]:
        """Keep the server running for one request."""
        async with self._starting:
            if not (self._run and self._run.usable):
                self._run = await self._start(on_delta)
            run = self._run
        self._requests += 1
        run.idle.deadline = math.inf
        try:
            yield run.endpoint
        except ModelError as error:
            if error.kind == "network":
                await raise_if_crashed(run.child)
            raise
        finally:
            self._requests -= 1
            if not self._requests:
                self._run.idle.deadline = anyio.current_time() + self._idle_seconds

    async def _start(self, on_delta: OnDelta) -> RunningServer:
        on_delta(Progress("Loading the local model"))
        failure = f"llama.cpp could not load {self._options.path}"
        key = secrets.token_urlsafe(32)
        scope = self._bridge.child("server")
        try:
            with anyio.move_on_after(START_TIMEOUT):
                child = await Child.start(scope, "serve", asdict(self._options) | {"key": key}, {})
                address = await child.result(failure, on_delta)
                run = RunningServer(child, ServerAddress(f"{address}/v1", key))
                scope.spawn(close_when_unused, scope, run)
                on_delta(Progress("Reading the prompt"))  # which takes longer than loading
                return run
            raise ModelError("bad_request", f"{failure} within {START_TIMEOUT:.0f} s.")
        except BaseException:
            with anyio.CancelScope(shield=True):
                await scope.aclose()
            raise


async def close_when_unused(scope: RuntimeBridge, run: RunningServer) -> None:
    """Close the server's scope when its process exits or its idle time is up."""
    with run.idle:
        await run.child.wait()
    scope.release()


async def raise_if_crashed(child: Child) -> None:
    """Raise a `ModelError` with the server's last output if it has just exited."""
    with anyio.move_on_after(EXIT_TIMEOUT):
        await child.wait()
        raise ModelError("network", f"The local model stopped: {child.exit_message()}")

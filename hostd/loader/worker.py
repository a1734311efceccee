"""Supervises one worker: notices when it dies, blocks or grows too large, and says where."""

import os
import re
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import anyio
import psutil

from runtime_bridge import HostError, Problem, Process, RuntimeBridge, ScopeClosed
from runtime_bridge.kernel import (
    DUMP_STACK,
    INTERRUPT,
    METHODS,
    Assignment,
    Scope,
    Task,
    WorkerLink,
    WorkerStarter,
)

SCOPE_NAME = "worker"
TICK = 0.5
WARN_AFTER = 1.0
REPLACE_AFTER = 30.0
"""Seconds for which a serving worker may block its event loop."""

_TIME_TO_DUMP = 0.05
_CENSUS_TIMEOUT = 1.0
_LONGEST_CLOSE = 3600.0  # the worker has a deadline for each step, and is killed if it blocks
_FRAME = re.compile(r'^  File "(.*)", line (\d+)', re.MULTILINE)


class Worker:
    """The process of one generation. It ends, with all that it started, when `plugin` closes."""

    _traces: socket.socket
    """Where the worker writes its Python stack, when it dies or is asked to."""

    def __init__(
        self, plugin: Scope, starter: WorkerStarter, memory_mb: int, on_crash: Callable[[], None]
    ) -> None:
        outer = plugin.child(SCOPE_NAME)  # `_close` runs while the link in it is still open
        starter.keep_template(outer)
        self.scope = outer.child("link")
        self.link = WorkerLink(plugin, self.scope, self._on_fault)
        self.crash: str | None = None
        """A sentence on how it died, if it has."""
        self.unattended = False
        """Whether the plugin had a route, a timer or a task when it was last asked."""
        self._plugin = plugin
        self._name = plugin.name.removeprefix("plugin:")
        self._starter = starter
        self._memory_mb = memory_mb
        self._on_crash = on_crash
        self._log = RuntimeBridge(plugin).log
        self._process: Process | None = None
        self._killed: tuple[str, str | None] | None = None
        self._closed = False
        self._phase: str | None = None
        plugin.kernel.registry.watch(self.scope, METHODS, self._follow_generation)
        outer.defer(self._close, _LONGEST_CLOSE)

    @property
    def pid(self) -> int | None:
        """Its process id, while it runs."""
        return self._process.pid if self._process and self._process.returncode is None else None

    @property
    def memory_mb(self) -> float:
        """Its resident memory."""
        with suppress(psutil.Error):
            if self.pid:
                return round(psutil.Process(self.pid).memory_info().rss / 2**20, 1)
        return 0

    async def start(self, assignment: Assignment) -> None:
        """Start the process, and connect to it."""
        bridge = RuntimeBridge(self.scope)
        with ExitStack() as child_ends:
            ours, theirs = [], []
            for _ in ("calls", "answers", "traces"):
                near, far = socket.socketpair()
                theirs.append(child_ends.enter_context(far).fileno())
                ours.append(await bridge.enter(near))
            process = await self._starter.start(self.scope, assignment, theirs)
        calls, answers, self._traces = ours
        await self.link.connect(calls, answers)
        self._process = process
        for work in (self._log_output, self._await_exit, self._supervise):
            task = Task(self.scope, "task", work.__name__.lstrip("_"), work)
            self.scope.hold(task)
            task.start()  # now: `spawn` would wait for the generation to be published

    async def census(self) -> list[dict[str, Any]]:
        """Return what the plugin holds in its worker, or nothing if the worker is blocked."""
        if self.pid:
            reply = self.link.ask("census")
            with anyio.move_on_after(_CENSUS_TIMEOUT), suppress(HostError):
                await reply.arrived.wait()
                return list(await reply)
        return []

    def _follow_generation(self) -> None:
        activation = self._plugin.activation
        phase = "retire" if activation.retired else "publish" if activation.published else None
        if self._process and phase and phase != self._phase:
            self._phase = phase
            self.link.ask(phase)

    async def _close(self) -> None:
        if self._process:
            await self.link.ask("close").arrived.wait()
        self._closed = True
        closed = f"The plugin {self._name} was unloaded."
        await self.link.end(closed, lambda: ScopeClosed(closed))

    async def _log_output(self) -> None:
        assert self._process
        assert self._process.stdout
        async for chunk in self._process.stdout:
            if text := chunk.decode(errors="replace").strip():
                self._log.warning("the plugin printed", text=text)

    async def _await_exit(self) -> None:
        assert self._process
        code = await self._process.wait()
        if self._closed:
            return
        cause, site = self._killed or (_describe_exit(code), self._last_site())
        self._plugin.report(
            Problem("worker", f"pid {self._process.pid}", site or "unknown", cause), None
        )
        self.crash = (
            f"The plugin {self._name} crashed: its worker {cause}{f' at {site}' if site else ''}."
        )
        self._on_crash()
        message = f"{self.crash} Call interrupted, outcome unknown: check before you repeat it."
        await self.link.end(
            f"{self.crash} This call was not made.",
            lambda: HostError(message, kind="plugin_crashed", plugin=self._name),
        )
        self.scope.release()

    async def _supervise(self) -> None:
        """Ping at each tick. Ticks measure a silence, since the machine may have been asleep."""
        while self.pid:
            ping, reported = self.link.ask("ping"), self.link.problems_reported
            silence, interrupted = 0.0, False
            while self.pid:
                await anyio.sleep(TICK)
                self._limit_memory()
                if ping.arrived.is_set():
                    with suppress(HostError):
                        self.unattended = await ping
                    break
                if self.link.waits_for_another or reported != self.link.problems_reported:
                    silence, interrupted, reported = 0.0, False, self.link.problems_reported
                silence += TICK
                if self._plugin.closing and silence >= self.link.blocking_allowed:
                    if interrupted:
                        await self._kill_blocked(silence)
                    self._signal(INTERRUPT)  # so that the remaining disposers can run
                    interrupted = True
                elif self._phase and not self._plugin.closing:  # an import has its own limit
                    await self._judge_silence(silence)

    async def _judge_silence(self, silence: float) -> None:
        if silence >= REPLACE_AFTER:
            await self._kill_blocked(silence)
        elif WARN_AFTER <= silence < WARN_AFTER + TICK:
            self._log.warning(
                f"{self._plugin.name} blocks its worker at {await self._current_site()}."
                " Await instead, or use anyio.to_thread.run_sync."
            )

    async def _kill_blocked(self, silence: float) -> None:
        self._kill(f"was ended after it blocked for {silence:.0f} s", await self._current_site())

    def _limit_memory(self) -> None:
        if (used := self.memory_mb) > self._memory_mb:
            self._kill(
                f"was ended for using {used:.0f} MB, over its memory_mb of {self._memory_mb}"
            )

    def _on_fault(self, cause: str | None) -> None:
        if cause:
            self._kill(cause)
        elif self._process:  # the connection has ended, and the exit will say why
            self._process.release()

    def _kill(self, cause: str, site: str | None = None) -> None:
        self._killed = self._killed or (cause, site)
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            if self.pid:
                os.kill(self.pid, number)

    async def _current_site(self) -> str | None:
        self._signal(DUMP_STACK)
        with anyio.move_on_after(TICK):
            await anyio.wait_readable(self._traces)
            await anyio.sleep(_TIME_TO_DUMP)
        return self._last_site()

    def _last_site(self) -> str | None:
        """Return the plugin's innermost line in the last stack that the worker wrote."""
        try:
            text = self._traces.recv(1 << 20, socket.MSG_DONTWAIT).decode(
                "unicode_escape", "replace"
            )
        except OSError:
            return None
        frames = _FRAME.findall(text.rpartition("most recent call first")[2])
        own = [frame for frame in frames if self._plugin.activation.wrote(frame[0])]
        return next((f"{file}:{line}" for file, line in own or frames), None)


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, 'a real-time signal')} (signal {-code})"

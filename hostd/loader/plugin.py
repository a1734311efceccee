"""One plugin across its generations: switching, draining and unloading, one change at a time."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

import anyio

from runtime_bridge import HostError, Problem, RuntimeBridge, protocol
from runtime_bridge.kernel import Scope, describe

from .admission import Admission
from .collector import Collector
from .generation import Generation, cut_short
from .sources import Source

DRAIN_TIMEOUT = 600.0

State = Literal["unloaded", "loading", "waiting", "active", "unloading", "failed"]


@dataclass(frozen=True, slots=True)
class LoadContext:
    """What all the plugins of one Host use."""

    scope: Scope
    admission: Admission
    collector: Collector
    imports: asyncio.Lock = field(default_factory=asyncio.Lock)


class Plugin:
    """One plugin, across its generations.

    Loads and unloads run one at a time, in order, and go on if their caller leaves.
    """

    def __init__(self, context: LoadContext, name: str, source: Source) -> None:
        self.name = name
        self.source = source
        self.asked_for = False
        self.serving: Generation | None = None
        self._context = context
        self._parent = context.scope
        self._one_at_a_time = asyncio.Lock()
        self._progress = asyncio.Event()
        self._starting: Generation | None = None
        self._draining: list[Generation] = []
        self._busy: State | None = None
        self._error: str | None = None
        self._unloaded_because: str | None = None
        self._imported = False
        self._number = 0
        self._unloads = 0  # each cancels the loads that were asked for before it
        self._reloads_queued = 0  # a setup that waits for a service gives way to them

    @property
    def waiting_for(self) -> list[str]:
        return self._starting.waiting_for if self._starting else []

    @property
    def state(self) -> State:
        if self.serving and not self.serving.scope.closing:
            return "active"
        if self.waiting_for:
            return "waiting"
        return self._busy or ("failed" if self._error else "unloaded")

    @property
    def by_hand(self) -> bool:
        """It runs because somebody asked, so the next daemon would not bring it back."""
        return self.asked_for and self.state not in ("unloaded", "failed")

    @property
    def generations(self) -> list[Generation]:
        return list(filter(None, [self._starting, self.serving, *self._draining]))

    def describe(self) -> protocol.Plugin:
        waits = ", ".join(map(repr, self.waiting_for))
        reason = self._error or self._unloaded_because
        return {
            "name": self.name,
            "state": self.state,
            "generation": self._number,
            "reason": f"waiting for the service {waits}" if waits else reason,
            "source": str(self.source),
            "draining": [old.number for old in self._draining],
            "has_settings": bool(
                self.serving and self.serving.scope.activation.metadata.get("settings_model")
            ),
        }

    async def load(self, *, again: bool, by: str | None = None) -> None:
        """Return once the plugin serves, or waits for a service. A failure changes nothing."""
        unloads = self._unloads
        outcome: list[HostError | None] = []

        async def change() -> None:
            try:
                async with self._one_at_a_time:
                    self._reloads_queued -= again
                    if again or self.state != "active":
                        await self._load(lambda: self._unloads == unloads, by)
                outcome.append(None)
            except HostError as error:
                outcome.append(error)
            finally:
                outcome.append(cut_short(self.name))
                self.look_again()

        self._parent.spawn(change)
        self._reloads_queued += again
        self.look_again()
        while not (outcome or self.waiting_for):
            await self._progress.wait()
        if outcome and outcome[0]:
            raise outcome[0]

    async def unload(self, because: str | None = None, *, by: str | None = None) -> list[Problem]:
        self._unloads += 1
        self.asked_for = False
        if self._starting:
            self._starting.scope.release()
        return await self._parent.detached(self._unload, because, by)

    def look_again(self) -> None:
        """A change has been asked for or has ended, or a setup has begun to wait."""
        if self._starting and self._reloads_queued and self.waiting_for:
            self._starting.scope.release()
        self._progress.set()
        self._progress = asyncio.Event()

    async def _load(self, wanted: Callable[[], bool], by: str | None) -> None:
        if not wanted():
            raise cut_short(self.name)
        with self._changing("loading", by):
            self._context.admission.admit(self.name, self.source)
            fresh, self._imported = self._imported, True
            old = self.serving
            new = self._starting = Generation(self._parent, self.name)
            await new.import_from(self.source, self._context.imports, fresh=fresh)
            if old and old.scope.activation.exclusive:
                await self._restart(old, new, wanted)
            else:
                await self._serve(new)
            if old:
                new.modules.succeed(old.modules)
                self._draining.append(old)
                self._parent.spawn(self._drain, old)

    async def _serve(self, new: Generation) -> None:
        self._starting = new
        await new.set_up()
        self.serving, self._number = new, new.number

    async def _restart(self, old: Generation, new: Generation, wanted: Callable[[], bool]) -> None:
        kernel = self._parent.kernel
        with kernel.registry.holding(old.scope):
            with anyio.move_on_after(self._parent.supervisor.deadline):
                await old.scope.drained()
            await old.scope.aclose()
            try:
                await self._serve(new)
            except HostError:
                if wanted():
                    with suppress(HostError):  # it is in the log; the first failure is the cause
                        await self._serve(old.again())
                raise

    async def _unload(self, because: str | None, by: str | None) -> list[Problem]:
        async with self._one_at_a_time:
            generations, self.serving = self.generations, None
            with self._changing("unloading", by):
                for generation in generations:
                    generation.scope.release()
                problems = [problem for each in generations for problem in await each.aclose()]
                self._draining.clear()
                if generations:  # one that is disabled from the start leaves nothing to collect
                    self._context.collector.soon()
                self._unloaded_because = because
        return problems

    async def _drain(self, old: Generation) -> None:
        with anyio.move_on_after(DRAIN_TIMEOUT):
            await old.scope.drained()
        await old.aclose()
        self._context.collector.soon()
        if old in self._draining:
            self._draining.remove(old)
            self._announce()

    @contextmanager
    def _changing(self, state: State, by: str | None) -> Iterator[None]:
        self._busy, self._error, self._unloaded_because = state, None, None
        try:
            yield
        except HostError as error:
            self._error = None if error.kind == "cancelled" else str(error)
            raise
        except Exception as error:
            RuntimeBridge(self._parent).log.exception("the loader failed", plugin=self.name)
            self._error = f"{state.capitalize()} {self.name} failed: {describe(error)}"
            raise HostError(self._error, kind="internal") from None
        finally:
            self._busy = self._starting = None
            self._announce(by)

    def _announce(self, by: str | None = None) -> None:
        changed = protocol.PluginChanged(type="plugin.changed", **self.describe(), by=by)
        self._parent.kernel.emit(changed)

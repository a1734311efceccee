"""One plugin across its generations: switching, draining and unloading, one change at a time."""

import asyncio
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import anyio

from runtime_bridge import Handle, HostError, Problem, RuntimeBridge, ScopeClosed, protocol
from runtime_bridge.kernel import HOOKS, Hook, Scope, describe

from ..config.store import ConfigStore, own_settings
from .admission import Admission
from .collector import Collector
from .generation import Generation, GenerationContext, WorkerGeneration, cut_short
from .known_guards import KnownGuards
from .recovery import (
    MAX_RESTARTS,
    Guard,
    HeldEvents,
    RestartBudget,
    guard_hooks_in,
    guards_in,
    stand_in_for,
    withdraw_hooks,
)
from .sources import PathSource, Source, is_built_in

DRAIN_TIMEOUT = 600.0
MEMORY_MB = 4096
GUARD_WAIT = 30.0
"""Seconds that a call waits for a guard that is loading, before it is denied."""
_CHECK_WAIT = 10.0  # seconds that new settings wait for a plugin that is loading

Isolation = Literal["process", "none"]
State = Literal["unloaded", "loading", "waiting", "active", "unloading", "failed"]


@dataclass(frozen=True, slots=True)
class LoadContext:
    """What all the plugins of one Host use."""

    generations: GenerationContext
    config: ConfigStore
    admission: Admission
    collector: Collector
    known_guards: KnownGuards
    isolation: Isolation
    """The default for a plugin that is not built in."""
    import_only: Container[str]
    """The plugins that a trial must not set up."""


class Plugin:
    """One plugin, across its generations.

    Loads and unloads run one at a time, in order, and go on if their caller leaves.
    """

    def __init__(self, context: LoadContext, name: str, source: Source) -> None:
        self.name = name
        self.source = source
        self.asked_for = False
        self.default_isolation = context.isolation
        self.serving: Generation | None = None
        self._context = context
        self._parent = context.generations.scope
        self._budget = RestartBudget()
        self._stand_ins: Scope | None = None
        self._holding_calls: Handle | None = None
        self._held_events: HeldEvents | None = None
        self._recovery: Handle | None = None
        self._one_at_a_time = asyncio.Lock()
        self._progress = asyncio.Event()
        self._starting: Generation | None = None
        self._draining: list[Generation] = []
        self._busy: State | None = None
        self._error: str | None = None
        self._unloaded_because: str | None = None
        self._failed_schema: dict[str, Any] | None = None
        self._restarts = 0
        self._last_crash: str | None = None
        self._imported = False
        self._number = 0
        self._unloads = 0  # each cancels the loads that were asked for before it
        self._reloads_queued = 0  # a setup that waits for a service gives way to them

    @property
    def waiting_for(self) -> list[str]:
        return self._starting.waiting_for if self._starting else []

    @property
    def state(self) -> State:
        if self.serving and not (self.serving.scope.closing or self.serving.crash):
            return "active"
        if self.waiting_for:
            return "waiting"
        if self.serving and self.serving.crash:
            return "loading"
        return self._busy or ("failed" if self._error else "unloaded")

    @property
    def by_hand(self) -> bool:
        """It runs because somebody asked, so the next daemon would not bring it back."""
        return self.asked_for and bool(self._stand_ins or self.state not in ("unloaded", "failed"))

    @property
    def enabled(self) -> bool:
        """Whether the next start would load it."""
        found = "path" in self._table or not isinstance(self.source, PathSource)
        return found and bool(self._table.get("enabled", True))

    @property
    def exclusive(self) -> bool:
        """Whether it serves, and has declared that it holds something such as a port."""
        return bool(self.serving and self.serving.scope.activation.exclusive)

    @property
    def guards(self) -> list[Guard]:
        """The hooks that must fail, and not vanish, if its worker does not come back."""
        if self._stand_ins:
            return guards_in(self._stand_ins)
        return guards_in(self.serving.scope) if self.serving and self.serving.worker else []

    @property
    def isolation(self) -> str:
        """Where its next generation will run."""
        default = "none" if is_built_in(self.source) else self.default_isolation
        return str(self._table.get("isolation", default))

    @property
    def keeps_daemon_up(self) -> bool:
        """Whether it is in config.toml, and has a route, a timer or a task."""
        configured = self.name in self._context.config.current.plugins
        serving = self.serving if configured and not is_built_in(self.source) else None
        return bool(serving and serving.unattended)

    @property
    def _table(self) -> dict[str, Any]:
        return self._context.config.current.plugins.get(self.name, {})

    @property
    def generations(self) -> list[Generation]:
        return list(filter(None, [self._starting, self.serving, *self._draining]))

    def describe(self) -> protocol.Plugin:
        waits = ", ".join(map(repr, self.waiting_for))
        serving = self.serving
        restarting = serving and serving.crash and f"{serving.crash} It is being restarted."
        reason = restarting or self._error or self._unloaded_because
        if self._stand_ins and self.state == "failed":
            reason = f"{reason}\nCalls fail until it loads, or `hostd plugin disable {self.name}`."
        return {
            "name": self.name,
            "state": self.state,
            "generation": self._number,
            "reason": f"waiting for the service {waits}" if waits else reason,
            "source": str(self.source),
            "draining": [old.number for old in self._draining],
            "has_settings": serving.has_settings if serving else bool(self._failed_schema),
            "enabled": self.enabled,
            "isolation": serving.isolation if serving else self.isolation,
            "pid": serving.worker.pid if serving and serving.worker else None,
            "package": None if isinstance(self.source, PathSource) else self.source.distribution,
        }

    def describe_worker(self) -> protocol.PluginWorker | None:
        worker = self.serving.worker if self.serving else None
        if not (worker or self._last_crash):
            return None
        return {
            "name": self.name,
            "pid": worker.pid if worker else None,
            "memory_mb": worker.memory_mb if worker else 0,
            "memory_limit_mb": self._table.get("memory_mb", MEMORY_MB),
            "restarts": self._restarts,
            "last_crash": self._last_crash,
        }

    async def settings_schema(self) -> dict[str, Any] | None:
        """Also if its setup has failed, since a wrong setting may be the cause."""
        return await self.serving.settings_schema() if self.serving else self._failed_schema

    async def check_settings(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        """Raise if it refuses this change to its table. Only code that runs can be asked."""
        old, new = own_settings(self.name, before), own_settings(self.name, after)
        if old == new or before.get("path") != after.get("path"):
            return
        with anyio.move_on_after(_CHECK_WAIT):
            while self.state != "active" and (self._reloads_queued or self.state == "loading"):
                await self._progress.wait()
        while self.state == "active" and (asked := self.serving):
            error = None
            with suppress(ScopeClosed):
                error = await asked.settings_error(new, new.keys() - old.keys())
            if error:
                message = f"[plugins.{self.name}] would be wrong, so nothing was changed: {error}"
                raise HostError(message, kind="invalid_config")
            if asked is self.serving:  # else a reload has retired it, so ask the next one
                return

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

    def keep_gate_closed(self, guards: list[Guard]) -> None:
        """Have these hooks fail until the plugin serves again, or is unloaded."""
        if not guards or self._parent.closing:
            return
        if not self._stand_ins:
            generations = self._parent.kernel.generations
            self._stand_ins = generations.activate(self._parent, f"plugin:{self.name} (down)")
            generations.publish(self._stand_ins)
        stand_in_for(guards, self._stand_ins, self.name)

    def expect_guards(self) -> None:
        """Unless it serves, let no call pass that it may be meant to check."""
        if self.serving or self._parent.closing:
            return
        if hooks := self._context.known_guards.expected(self.name, self.source):
            # A denial names the plugin, and spares a call whose result would be withheld.
            hooks, site = {"hostd_verdict"} | hooks & {"hostd_after_call"}, str(self.source)
            self.keep_gate_closed([Guard(hook=each, sessions=None, site=site) for each in hooks])
            if not self._holding_calls:
                hook = Hook(self._wait_while_loading, None, (), (), -1)
                self._holding_calls = self._parent.kernel.registry.add(
                    self._parent, HOOKS, "hostd_resolve_call", hook, site
                )

    async def _wait_while_loading(self) -> None:
        with anyio.move_on_after(GUARD_WAIT):
            while self._reloads_queued or self.state in ("loading", "waiting"):
                await self._progress.wait()

    async def _load(self, wanted: Callable[[], bool], by: str | None) -> None:
        if not wanted():
            raise cut_short(self.name)
        with self._changing("loading", by):
            self._context.admission.admit(self.name, self.source)
            fresh, self._imported = self._imported, True
            old = self.serving
            new = self._starting = self._new_generation()
            await new.import_from(self.source, fresh=fresh)
            if self.name in self._context.import_only:
                await new.aclose()
            elif old and self.exclusive:
                await self._restart(old, new, wanted)
            else:
                await self._serve(new)
            self._forget_crashes()
            if old:
                self._retire(old, new)

    def _new_generation(self) -> Generation:
        context = self._context.generations
        if self.isolation == "none":
            return Generation(context, self.name)
        memory_mb = self._table.get("memory_mb", MEMORY_MB)
        return WorkerGeneration(context, self.name, memory_mb, self._on_crash)

    async def _serve(self, new: Generation) -> None:
        self._starting = new
        try:
            await new.set_up()
        finally:
            self._failed_schema = new.failed_schema
        self.serving, self._number = new, new.number
        self._release_events(new)
        self._release_guards()
        by_path = isinstance(self.source, PathSource)
        if "path" in self._table if by_path else not is_built_in(self.source):
            self._context.known_guards.remember(self.name, guard_hooks_in(new.scope))

    def _retire(self, old: Generation, new: Generation) -> None:
        new.modules.succeed(old.modules)
        self._draining.append(old)
        self._parent.spawn(self._drain, old)

    def _on_crash(self, dead: Generation) -> None:
        """Keep the gate closed, and restart the generation if it was the one that served."""
        in_its_place = dead is self._starting and self.state != "active"
        if dead.scope.closing or self._parent.closing or not (dead is self.serving or in_its_place):
            return
        self.keep_gate_closed(guards_in(dead.scope))
        if dead is self.serving:
            self._hold_events(dead)
            self._last_crash = dead.crash
            self._recovery = self._parent.spawn(self._recover, dead)
            self._announce()

    async def _recover(self, dead: Generation) -> None:
        """Restart the code that crashed, and hold its calls meanwhile. Any other change wins."""
        assert dead.worker
        with self._parent.kernel.registry.holding(withdraw_hooks(dead.scope)):
            await dead.worker.scope.wait_ended()  # its children may hold a port
            while self.serving is dead:
                delay = self._budget.take()
                await anyio.sleep(delay or 0)
                async with self._one_at_a_time:
                    if self.serving is dead:
                        with suppress(HostError), self._changing("loading", None):
                            await (self._revive(dead) if delay else self._give_up(dead))

    async def _revive(self, dead: Generation) -> None:
        self._context.admission.admit(self.name, self.source)
        self._restarts += 1
        await self._serve(new := dead.again())
        self._retire(dead, new)

    async def _give_up(self, dead: Generation) -> None:
        self.serving = None
        await dead.aclose()
        raise HostError(
            f"{dead.crash} It was restarted {MAX_RESTARTS} times, and now stays down."
            f" `hostd plugin reload {self.name}` starts it again."
        )

    def _forget_crashes(self) -> None:
        """After a change that somebody asked for, no restart is due and the budget is whole."""
        if self._recovery:
            self._recovery.release()
        self._recovery, self._budget = None, RestartBudget()
        self._restarts, self._last_crash = 0, None

    def _hold_events(self, old: Generation) -> None:
        if not (self._held_events or self._parent.closing):
            self._held_events = HeldEvents(self._parent, old.scope)

    def _release_events(self, to: Generation | None) -> None:
        if self._held_events:
            self._held_events.release(to.scope if to else None)
            self._held_events = None

    def _release_guards(self) -> None:
        for held in filter(None, (self._stand_ins, self._holding_calls)):
            held.release()
        self._stand_ins = self._holding_calls = None

    async def _restart(self, old: Generation, new: Generation, wanted: Callable[[], bool]) -> None:
        kernel = self._parent.kernel
        with kernel.registry.holding(old.scope.walk()):
            with anyio.move_on_after(self._parent.supervisor.deadline):
                await old.scope.drained()
            guards = self.guards
            self._hold_events(old)
            await old.scope.aclose()
            try:
                await self._serve(new)
            except HostError:
                self.keep_gate_closed(guards)
                if wanted():
                    with suppress(HostError):  # it is in the log; the first failure is the cause
                        await self._serve(old.again())
                raise

    async def _unload(self, because: str | None, by: str | None) -> list[Problem]:
        async with self._one_at_a_time:
            generations, self.serving = self.generations, None
            with self._changing("unloading", by):
                self._forget_crashes()
                for generation in generations:
                    generation.scope.release()
                problems = [problem for each in generations for problem in await each.aclose()]
                self._draining.clear()
                self._release_guards()
                if generations:  # one that is disabled from the start leaves nothing to collect
                    self._context.collector.soon()
                self._unloaded_because, self._failed_schema = because, None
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
            if self.state in ("failed", "unloaded"):
                self._release_events(None)
            self.look_again()
            self._announce(by)

    def _announce(self, by: str | None = None) -> None:
        changed = protocol.PluginChanged(type="plugin.changed", **self.describe(), by=by)
        self._parent.kernel.emit(changed)

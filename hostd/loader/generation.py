"""One generation of a plugin: its import, its setup, and its end."""

import asyncio
import itertools
import sys
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import anyio
import anyio.to_thread

from runtime_bridge import HostError, Problem, RuntimeBridge
from runtime_bridge.kernel import (
    HOOK_SPECS,
    Assignment,
    Code,
    Modules,
    Scope,
    WorkerStarter,
    describe_failure,
    runs_unattended,
    set_up,
    settings_error,
    settings_schema,
)

from . import installer
from .environments import Environment, Packages
from .sources import PackageSource, PathSource, Source
from .worker import Worker

TIMEOUT = HOOK_SPECS["hostd_setup"].timeout
"""Seconds that an import or a setup may take. Waiting for a service does not count."""
INSTALL_TIMEOUT = 600.0

_TICKS = 20
_IMPORT_LOCK_TIMEOUT = 3.0
_SCHEMA_TIMEOUT = 10.0


@dataclass(frozen=True, slots=True)
class GenerationContext:
    """What all the generations of one Host use."""

    scope: Scope
    packages: Packages
    data_root: Path
    starter: WorkerStarter
    find_leaks: bool
    imports: asyncio.Lock = field(default_factory=asyncio.Lock)


class Generation:
    """One load of a plugin's code, with the scope that owns all it acquires.

    This class runs the code in the Host, and `WorkerGeneration` in a process of its own. A step
    that fails closes the scope, and raises a `HostError` that names the line.
    """

    isolation = "none"
    worker: Worker | None = None
    _code: Code

    def __init__(self, context: GenerationContext, name: str) -> None:
        self.scope = context.scope.kernel.generations.activate(context.scope, f"plugin:{name}")
        self.number = self.scope.activation.generation
        self.modules = Modules("")
        self.failed_schema: dict[str, Any] | None = None
        """The schema of the settings that a failed setup had read."""
        self._namespace: object = None
        self._environment: Environment | None = None
        self._context = context
        self._name = name

    @property
    def waiting_for(self) -> list[str]:
        """The services that it waits for."""
        held = () if self.scope.closing else self.scope.walk()
        return [resource.name for resource in held if resource.kind == "wait"]

    @property
    def crash(self) -> str | None:
        """A sentence on how its worker died, if it has."""
        return self.worker.crash if self.worker else None

    @property
    def has_settings(self) -> bool:
        """Whether it has read its table in config.toml."""
        return "settings_model" in self.scope.activation.metadata

    @property
    def unattended(self) -> bool:
        """Whether it has work without any client."""
        return runs_unattended(self.scope)

    async def settings_schema(self) -> dict[str, Any] | None:
        """Return the JSON schema of its settings."""
        return settings_schema(self.scope)

    async def settings_error(self, table: dict[str, Any], added: set[str]) -> str | None:
        """Say what its settings' model finds wrong with a table, if anything."""
        return settings_error(self.scope, table, added)

    async def import_from(self, source: Source, *, fresh: bool) -> None:
        """Install what the code declares, and import it. `fresh` ignores an earlier import."""
        if isinstance(source, PackageSource):
            self._environment = source.installation.environment
        elif isinstance(source, PathSource):
            async with self._step("installation", INSTALL_TIMEOUT):
                self._environment = await self.scope.call(self._install, source)
        async with self._step("import", TIMEOUT):
            await self.scope.call(
                self._import, source, fresh or isinstance(source, PathSource | PackageSource)
            )

    async def set_up(self) -> None:
        """Run the setup, and then publish all that it registered."""
        async with self._step("setup", TIMEOUT):
            try:
                await self.scope.call(self._set_up)
            except Exception:
                with suppress(Exception), anyio.move_on_after(_SCHEMA_TIMEOUT):
                    if self.has_settings and not (self.crash or self.scope.closing):
                        self.failed_schema = await self.settings_schema()
                raise
            if self.crash:
                raise HostError(self.crash)
            self.scope.kernel.generations.publish(self.scope)

    def again(self) -> Self:
        """Return a new generation of the same code, to be set up."""
        twin = self._blank()
        twin.scope.activation.source = self.scope.activation.source
        twin.modules, twin._namespace = self.modules, self._namespace
        twin._code, twin._environment = self._code, self._environment
        return twin

    async def aclose(self) -> list[Problem]:
        """End all that it holds, and return the problems."""
        problems = await self.scope.aclose()
        self.modules.forget()
        return problems

    def _blank(self) -> Self:
        return type(self)(self._context, self._name)

    async def _install(self, source: PathSource) -> Environment | None:
        packages, file = self._context.packages, source.root
        if not (requirements := source.requirements()):
            return None
        if not packages.environment_of(file, requirements):
            argv = installer.command(sys.executable, packages.folder, "script", file)
            await installer.run(RuntimeBridge(self.scope), argv, file.parent)
        return packages.environment_of(file, requirements)

    def _own_path(self) -> list[str]:
        """Return what its environment adds to `sys.path`, and keep that from being deleted."""
        if (environment := self._environment) is None:
            return []
        packages = self._context.packages
        self.scope.ensure_open()
        lock = ExitStack()
        lock.enter_context(packages.using(environment.folder))

        def release_environment() -> None:
            lock.close()

        self.scope.defer(release_environment)
        return [str(packages.folder / each) for each in environment.path]

    async def _import(self, source: Source, fresh: bool) -> None:
        """In a thread, so that a slow or endless import cannot stop the Host."""
        for folder in self._own_path():
            if folder not in sys.path:
                sys.path.append(folder)  # last: here a plugin shares hostd's own libraries
        async with _preferably_alone(self._context.imports):
            self._locate(source)
            self.modules = Modules(self._code.module)
            load = partial(self._code.load, self.modules, fresh=fresh)
            self._namespace = await anyio.to_thread.run_sync(load, abandon_on_cancel=True)

    async def _set_up(self) -> None:
        await set_up(self.scope, self._namespace)

    def _locate(self, source: Source) -> None:
        self._code = source.code()
        self.scope.activation.source = str(self._code.root)

    @asynccontextmanager
    async def _step(self, step: str, timeout: float) -> AsyncIterator[None]:
        time_limit = anyio.CancelScope()
        ticks = itertools.count(1)

        def tick() -> None:
            if not self.waiting_for and next(ticks) >= _TICKS:
                time_limit.cancel()

        overdue = self._context.scope.timer(timeout / _TICKS, tick, repeat=True)
        try:
            with time_limit:
                yield
            if time_limit.cancelled_caught:
                raise TimeoutError(f"it did not end within {timeout:g} s")
        except Exception as error:
            cancelled, crash = self.scope.closing, self.crash
            problems = await self.aclose()
            if cancelled:
                raise cut_short(self._name) from None
            raise self._failure(step, HostError(crash) if crash else error, problems) from None
        except asyncio.CancelledError:
            await self.aclose()
            raise
        finally:
            overdue.release()

    def _failure(self, step: str, error: Exception, problems: list[Problem]) -> HostError:
        trace = "".join(traceback.format_exception(error))
        RuntimeBridge(self.scope).log.error("plugin failed", exception=trace)
        site, cause = describe_failure(self.scope.activation, error)
        return HostError(
            f"The {step} of the plugin {self._name} failed{f' at {site}' if site else ''}: {cause}",
            kind="plugin_failed",
            plugin=self._name,
            problems=[str(problem) for problem in problems],
        )


class WorkerGeneration(Generation):
    """A generation whose code runs in a worker. `on_crash` is told when that dies."""

    isolation = "process"

    def __init__(
        self,
        context: GenerationContext,
        name: str,
        memory_mb: int,
        on_crash: Callable[[Generation], None],
    ) -> None:
        super().__init__(context, name)
        self._memory_mb = memory_mb
        self._on_crash = on_crash

    @property
    def has_settings(self) -> bool:
        return bool(self.worker and self.worker.link.state.has_settings)

    @property
    def unattended(self) -> bool:
        return bool(self.worker and self.worker.unattended)

    async def settings_schema(self) -> dict[str, Any] | None:
        assert self.worker
        schema: dict[str, Any] | None = await self.worker.link.ask("settings_schema")
        return schema

    async def settings_error(self, table: dict[str, Any], added: set[str]) -> str | None:
        assert self.worker
        error: str | None = await self.worker.link.ask("settings_error", table, added)
        return error

    def _blank(self) -> Self:
        return type(self)(self._context, self._name, self._memory_mb, self._on_crash)

    async def _import(self, source: Source, fresh: bool) -> None:
        self._locate(source)
        await self._start_worker()

    async def _set_up(self) -> None:
        # After `again` it imports the texts that served before, whatever the files hold now.
        worker = self.worker or await self._start_worker()
        self.modules.texts = await worker.link.ask("set_up")

    async def _start_worker(self) -> Worker:
        context, environment = self._context, self._environment
        path = [*self._own_path(), *filter(None, sys.path)]
        if not self._code.entry:
            path.insert(0, str(context.packages.link(self._code)))
        python = environment and context.packages.folder / environment.folder / "bin/python"
        assignment = Assignment(
            owner=self.scope.name,
            generation=self.number,
            data_root=context.data_root,
            deadline=self.scope.supervisor.deadline,
            path=path,
            python=str(python or sys.executable),
            find_leaks=context.find_leaks,
        )
        on_crash = partial(self._on_crash, self)
        worker = self.worker = Worker(self.scope, context.starter, self._memory_mb, on_crash)
        await worker.start(assignment)
        await worker.link.ask("load", self._code, self.modules.texts)
        return worker


def cut_short(name: str) -> HostError:
    """Return the error for a load that gave way to a later change."""
    return HostError(f"Loading {name} was cancelled by a later reload or unload.", kind="cancelled")


@asynccontextmanager
async def _preferably_alone(imports: asyncio.Lock) -> AsyncIterator[None]:
    """Wait a while for other imports, since two threads could each see a library half made."""
    alone = False
    with anyio.move_on_after(_IMPORT_LOCK_TIMEOUT):
        alone = await imports.acquire()
    try:
        yield
    finally:
        if alone:
            imports.release()

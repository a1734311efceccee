"""One generation of a plugin: its import, its setup, and its end."""

import asyncio
import itertools
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

import anyio
import anyio.to_thread

from runtime_bridge import HostError, Problem, RuntimeBridge
from runtime_bridge.kernel import HOOK_SPECS, HOOKS, Scope, checked_hooks, defining_site, describe

from .modules import Modules
from .sources import Source

TIMEOUT = HOOK_SPECS["hostd_setup"].timeout
"""Seconds that an import or a setup may take. Waiting for a service does not count."""

_TICKS = 20
_IMPORT_LOCK_TIMEOUT = 3.0


class Generation:
    """One load of a plugin's code, with the scope that owns all it acquires.

    A step that fails closes the scope, and raises a `HostError` that names the line.
    """

    def __init__(self, parent: Scope, name: str) -> None:
        self.scope = parent.kernel.generations.activate(parent, f"plugin:{name}")
        self.number = self.scope.activation.generation
        self.modules = Modules("")
        self._namespace: object = None
        self._parent = parent
        self._name = name

    @property
    def waiting_for(self) -> list[str]:
        held = () if self.scope.closing else self.scope.walk()
        return [resource.name for resource in held if resource.kind == "wait"]

    async def import_from(self, source: Source, imports: asyncio.Lock, *, fresh: bool) -> None:
        """In a thread, so that a slow or endless import cannot stop the Host."""

        async def in_thread() -> object:
            async with _preferably_alone(imports):
                self.modules = source.modules()
                load = partial(source.load, self.modules, fresh=fresh)
                return await anyio.to_thread.run_sync(load, abandon_on_cancel=True)

        async with self._step("import"):
            self.scope.activation.source = str(source.root)
            self._namespace = await self.scope.call(in_thread)

    async def set_up(self) -> None:
        """Run the setup, and then publish all that it registered."""
        async with self._step("setup"):
            hooks = checked_hooks(self._namespace, RuntimeBridge(self.scope))
            if not hooks:
                raise HostError("it implements no hook. Put @hookimpl on its hostd_setup(bridge).")
            setups = []
            for name, hook in hooks:
                if name == "hostd_setup":
                    setups.append(hook)
                else:
                    site = defining_site(hook.function)
                    self.scope.kernel.registry.add(self.scope, HOOKS, name, hook, site)
            for setup in setups:
                await self.scope.call(setup.bind({}))
            self.scope.kernel.generations.publish(self.scope)

    def again(self) -> Self:
        """A new generation of the same code, to be set up."""
        twin = type(self)(self._parent, self._name)
        twin.scope.activation.source = self.scope.activation.source
        twin.modules, twin._namespace = self.modules, self._namespace
        return twin

    async def aclose(self) -> list[Problem]:
        problems = await self.scope.aclose()
        self.modules.forget()
        return problems

    @asynccontextmanager
    async def _step(self, step: str) -> AsyncIterator[None]:
        time_limit = anyio.CancelScope()
        ticks = itertools.count(1)

        def tick() -> None:
            if not self.waiting_for and next(ticks) >= _TICKS:
                time_limit.cancel()

        overdue = self._parent.timer(TIMEOUT / _TICKS, tick, repeat=True)
        try:
            with time_limit:
                yield
            if time_limit.cancelled_caught:
                raise TimeoutError(f"it did not end within {TIMEOUT:g} s")
        except Exception as error:
            cancelled = self.scope.closing
            problems = await self.aclose()
            if cancelled:
                raise cut_short(self._name) from None
            raise self._failure(step, error, problems) from None
        except asyncio.CancelledError:
            await self.aclose()
            raise
        finally:
            overdue.release()

    def _failure(self, step: str, error: Exception, problems: list[Problem]) -> HostError:
        trace = "".join(traceback.format_exception(error))
        RuntimeBridge(self.scope).log.error("plugin failed", exception=trace)
        cause = str(error) if isinstance(error, HostError) else describe(error)
        if isinstance(error, SyntaxError) and error.filename:
            where, cause = f" at {error.filename}:{error.lineno}", f"SyntaxError: {error.msg}"
        else:
            where = _last_line_of(self.scope, error)
        return HostError(
            f"The {step} of the plugin {self._name} failed{where}: {cause}",
            kind="plugin_failed",
            plugin=self._name,
            problems=[str(problem) for problem in problems],
        )


def cut_short(name: str) -> HostError:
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


def _last_line_of(scope: Scope, error: BaseException | None) -> str:
    while error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [(frame.f_code.co_filename, line) for frame, line in frames]
        if own := [f" at {file}:{line}" for file, line in lines if scope.activation.wrote(file)]:
            return own[-1]
        error = error.__cause__
    return ""

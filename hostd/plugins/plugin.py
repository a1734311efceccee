"""One plugin across its generations: setting up, switching, draining and unloading."""

import asyncio
import traceback
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import anyio
import anyio.to_thread

from runtime_bridge import HostError, Problem, RuntimeBridge
from runtime_bridge.kernel import HOOKS, Scope, checked_hooks, describe

from .sources import Code, Source

SETUP_TIMEOUT = 60.0
DRAIN_TIMEOUT = 600.0

State = Literal["unloaded", "loading", "waiting", "active", "unloading", "failed"]


@dataclass(frozen=True, slots=True)
class Generation:
    scope: Scope
    code: Code


class Plugin:
    """`load` and `unload` are for the loader to call, under `lock`."""

    def __init__(self, parent: Scope, name: str, source: Source) -> None:
        self.name = name
        self.source = source
        self.lock = anyio.Lock()
        self.by_hand = False
        self.serving: Generation | None = None
        self._parent = parent
        self._kernel = parent.kernel
        self._starting: Scope | None = None
        self._draining: list[Generation] = []
        self._busy: State | None = None
        self._error: str | None = None
        self._imported = False
        self._generation = 0

    @property
    def waiting_for(self) -> list[str]:
        held = self._starting.walk() if self._starting else ()
        return [resource.name for resource in held if resource.kind == "wait"]

    @property
    def state(self) -> State:
        if self.serving and not self.serving.scope.closing:
            return "active"
        if self.waiting_for:
            return "waiting"
        return self._busy or ("failed" if self._error else "unloaded")

    def describe(self) -> dict[str, Any]:
        waits = ", ".join(map(repr, self.waiting_for))
        model = self.serving.scope.activation.settings_model if self.serving else None
        return {
            "name": self.name,
            "state": self.state,
            "generation": self._generation,
            "reason": f"waiting for the service {waits}" if waits else self._error,
            "source": str(self.source),
            "draining": [old.scope.activation.generation for old in self._draining],
            "has_settings": model is not None,
        }

    def cancel_setup(self) -> None:
        if self._starting:
            self._starting.release()

    async def load(self) -> None:
        """Import the code and switch to it. If that fails, whatever was serving goes on."""
        self._busy = "loading"
        try:
            code = await self._import()
            try:
                await self._switch_to(code)
            except BaseException:
                code.modules.roll_back()
                raise
            code.modules.commit()
            self._error = None
        except HostError as error:
            self._error = str(error)
            raise
        finally:
            self._busy = None
            self._announce()

    async def unload(self) -> list[Problem]:
        generations = [*filter(None, [self.serving]), *self._draining]
        self._busy, self.serving, self._error = "unloading", None, None
        try:
            for generation in generations:
                generation.scope.release()
            return [problem for each in generations for problem in await self._close(each)]
        finally:
            self._busy = None
            self._announce()

    async def _import(self) -> Code:
        load = partial(self.source.load, fresh=self._imported)
        self._imported = True
        try:
            # In a thread, so that a slow or endless import cannot stop the Host.
            with anyio.fail_after(SETUP_TIMEOUT):
                return await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
        except (Exception, SystemExit) as error:
            raise self._failure("import", error, str(self.source)) from None

    async def _switch_to(self, code: Code) -> None:
        old = self.serving
        if old and old.scope.activation.exclusive:
            await self._restart(old, code)
            return
        await self._set_up(code)
        if old:
            self._draining.append(old)
            self._parent.spawn(self._drain, old)

    async def _restart(self, old: Generation, code: Code) -> None:
        with self._kernel.registry.holding(old.scope):
            with anyio.move_on_after(self._kernel.deadline):
                await old.scope.drained()
            await old.scope.aclose()
            self.serving = None
            try:
                await self._set_up(code)
            except HostError:
                code.modules.roll_back()
                await self._set_up(old.code)
                raise
            old.code.modules.forget()

    async def _set_up(self, code: Code) -> None:
        scope = self._kernel.activate(self._parent, f"plugin:{self.name}", str(code.root))
        self._starting = scope
        try:
            with anyio.CancelScope() as patience:
                overdue = self._parent.timer(
                    SETUP_TIMEOUT,
                    lambda: None if self.waiting_for else patience.cancel(),
                    repeat=True,
                )
                await scope.call(_set_up, scope, code.namespace)
            if patience.cancelled_caught:
                raise TimeoutError(f"it did not return within {SETUP_TIMEOUT:g} s")
            self._kernel.publish(scope)
        except Exception as error:
            raise self._failure("setup", error, str(code.root), await scope.aclose()) from None
        except asyncio.CancelledError:
            await scope.aclose()
            raise
        finally:
            overdue.release()
            self._starting = None
        self.serving = Generation(scope, code)
        self._generation = scope.activation.generation

    async def _drain(self, old: Generation) -> None:
        with anyio.move_on_after(DRAIN_TIMEOUT):
            await old.scope.drained()
        await self._close(old)
        self._announce()

    async def _close(self, generation: Generation) -> list[Problem]:
        problems = await generation.scope.aclose()
        generation.code.modules.forget()
        if generation in self._draining:
            self._draining.remove(generation)
        return problems

    def _failure(
        self, step: str, error: BaseException, root: str, problems: list[Problem] | None = None
    ) -> HostError:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(root)]
        if isinstance(error, SyntaxError):
            where = f" at {error.filename}:{error.lineno}"
        else:
            where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        cause = str(error) if isinstance(error, HostError) else describe(error)
        RuntimeBridge(self._parent).log.error("plugin failed", plugin=self.name, exc_info=error)
        return HostError(
            f"The {step} of the plugin {self.name} failed{where}: {cause}",
            kind="plugin_failed",
            problems=[str(problem) for problem in problems or ()],
        )

    def _announce(self) -> None:
        self._kernel.emit({"type": "plugin.changed", **self.describe()})


async def _set_up(scope: Scope, namespace: object) -> None:
    hooks = dict(checked_hooks(namespace, RuntimeBridge(scope)))
    if not hooks:
        raise HostError("it implements no hook. Put @hookimpl on its hostd_setup(bridge).")
    setup = hooks.pop("hostd_setup", None)
    for name, hook in hooks.items():
        scope.kernel.registry.add(scope, HOOKS, name, hook)
    if setup:
        await scope.call(setup.bind({}))

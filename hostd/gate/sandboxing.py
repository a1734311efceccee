"""The gate's only way to the `sandbox` service, which a plugin provides."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from runtime_bridge import HostError, Limits, Network, Process, RuntimeBridge, Sandbox
from runtime_bridge.kernel import SERVICES, Entry, Registry

from ..sessions.session import Session


class Sandboxing:
    """Starts the processes of allowed calls, confined unless their limits say otherwise."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @property
    def provided(self) -> bool:
        """Whether any plugin provides a sandbox now."""
        return self._registry.get(SERVICES, "sandbox") is not None

    async def backend(self) -> str | None:
        """The name of the back end that works on this machine, if any does."""
        sandbox = await self._service()
        return (await sandbox.scope.call(sandbox.value.status)).backend if sandbox else None

    async def enforces_read_only(self) -> bool:
        """Whether the kernel keeps commands from the read-only paths in a writable folder."""
        sandbox = await self._service()
        return bool(sandbox and (await sandbox.scope.call(sandbox.value.status)).enforces_read_only)

    async def open_process(
        self,
        session: Session,
        owner: RuntimeBridge,
        argv: Sequence[str],
        limits: Limits,
        network: Network,
        **options: Any,
    ) -> Process:
        """Start a process for a session. `options` are those of `RuntimeBridge.open_process`."""
        if limits.mode == "danger-full-access":
            return await owner.open_process(argv, **options)
        if (sandbox := await self._service()) is None:
            raise HostError("No sandbox is available to run it in. `hostd doctor` says why.")
        session.temp_dir()  # which the limits name, so it must exist
        start = partial(sandbox.value.open_process, limits=limits, network=network, **options)
        return await sandbox.scope.call(start, owner, argv)

    def explain(self, output: str, limits: Limits) -> str | None:
        """A hint for the model, if the output of a failed command points to the sandbox."""
        sandbox = cast("Entry[Sandbox] | None", self._registry.get(SERVICES, "sandbox"))
        return sandbox.value.explain(output, limits) if sandbox else None

    async def _service(self) -> Entry[Sandbox] | None:
        return cast("Entry[Sandbox] | None", await self._registry.find(SERVICES, "sandbox"))

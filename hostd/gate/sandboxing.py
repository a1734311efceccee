"""The gate's only way to the `sandbox` service, which a plugin provides."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from runtime_bridge import (
    HostError,
    Limits,
    Network,
    Process,
    RuntimeBridge,
    Sandbox,
    SandboxSession,
)
from runtime_bridge.kernel import SERVICES, Entry, Registry

from ..home import Home
from .call_environment import CallEnvironment
from .reserved_ports import reserved_ports

TMP_VARIABLE = "HOSTD_SESSION_TMP"
"""Tells a command that left the sandbox where the session's /tmp is."""


class Sandboxing:
    """Starts the processes of allowed calls, confined unless their limits say otherwise."""

    def __init__(self, registry: Registry, home: Home) -> None:
        self._home = home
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

    async def adapted(self, limits: Limits) -> Limits:
        """The limits with what depends on the back end: whether /tmp is the session's own."""
        if limits.mode == "danger-full-access" or (sandbox := await self._service()) is None:
            return limits
        return limits.in_sandbox(await sandbox.scope.call(sandbox.value.status))

    async def open_process(
        self,
        caller: CallEnvironment,
        owner: RuntimeBridge,
        argv: Sequence[str],
        limits: Limits,
        network: Network,
        *,
        publish: bool = False,
        sandbox_id: str | None = None,
        **options: Any,
    ) -> Process:
        """Start a process for a session. `options` are those of `RuntimeBridge.open_process`.

        With a `sandbox_id` it does not run in the session's sandbox, but in one that it shares with
        others of that id. The first session to use that sandbox owns it.
        """
        if limits.mode == "danger-full-access":
            if limits.private_tmp:
                options["env"] = {**options["env"], TMP_VARIABLE: str(caller.session.temp_dir())}
            return await owner.open_process(argv, **options)
        if (sandbox := await self._service()) is None:
            raise HostError("No sandbox is available to run it in. `hostd doctor` says why.")
        if sandbox_id:
            session = SandboxSession(sandbox_id, RuntimeBridge(caller.session.scope))
        else:
            session = self.session_of(caller, publish=publish)
        start = partial(
            sandbox.value.open_process,
            limits=limits,
            network=network,
            session=session,
        )
        return await sandbox.scope.call(partial(start, **options), owner, argv)

    def session_of(self, caller: CallEnvironment, *, publish: bool = False) -> SandboxSession:
        """What puts a process into the one sandbox of the caller's session."""
        caller.session.temp_dir()  # which the limits name, so it must exist
        return SandboxSession(
            caller.session.id,
            RuntimeBridge(caller.session.scope),
            publish=publish,
            reserved_ports=reserved_ports(self._home, caller.config, caller.context.env),
        )

    def explain(self, output: str, limits: Limits) -> str | None:
        """A hint for the model, if the output of a failed command points to the sandbox."""
        sandbox = cast("Entry[Sandbox] | None", self._registry.get(SERVICES, "sandbox"))
        return sandbox.value.explain(output, limits) if sandbox else None

    async def _service(self) -> Entry[Sandbox] | None:
        return cast("Entry[Sandbox] | None", await self._registry.find(SERVICES, "sandbox"))

"""Authorizes and runs the actions that a harness asks hostd to perform."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from runtime_bridge import (
    Effects,
    HostError,
    Network,
    Process,
    Sandbox,
    SandboxSession,
    Stdio,
    Turn,
)

from .report import Reporter


@dataclass(frozen=True, slots=True)
class AllowedAction:
    """An action that the gate has allowed. The holder must report when the call finishes."""

    call_id: str
    sandboxed: bool = True
    network: Network = "none"


@dataclass(frozen=True, slots=True)
class GatedActions:
    """The gate and the sandbox of one turn, as the request handlers use them."""

    turn: Turn
    report: Reporter
    sandbox: Sandbox | None
    """None with full access, or if no sandbox works."""
    session: SandboxSession | None
    mask: Callable[[str], str]

    async def authorize(
        self, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> AllowedAction:
        """Log a tool call and authorize it. Raise `HostError` if it is denied."""
        if effects.kind == "command" and self.sandbox is None:
            effects = replace(effects, escalate=True)
        call_id = self.report.start(tool, arguments, effects)
        verdict = await self.turn.authorize(call_id, tool, arguments, effects)
        if not verdict.allowed:
            self.report.finish(call_id, "denied", verdict.reason)
            raise HostError(verdict.reason, kind="denied")
        return AllowedAction(call_id, verdict.sandboxed, verdict.network)

    @contextmanager
    def reporting_failure(self, allowed: AllowedAction) -> Iterator[None]:
        """Finish the call as failed if the block raises `HostError`."""
        try:
            yield
        except HostError as error:
            self.report.finish(allowed.call_id, "failed", str(error))
            raise

    async def open_process(
        self,
        allowed: AllowedAction,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: Stdio = "null",
        publish: bool = False,
    ) -> Process:
        """Start a command in the session's sandbox, with stderr merged into stdout."""
        bridge, limits = self.turn.bridge, self.turn.limits
        start = bridge.open_process
        if self.sandbox and allowed.sandboxed:
            env = limits.environment(env)
            start = partial(
                self.sandbox.open_process,
                bridge,
                limits=limits,
                network=allowed.network,
                session=self.session and replace(self.session, publish=publish),
            )
        return await start(argv, cwd=cwd, env=env, stdin=stdin, stderr="stdout", grace=1)

"""Authorizes and runs the actions that a harness asks hostd to perform."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runtime_bridge import (
    Effects,
    HostError,
    Network,
    Process,
    RuntimeBridge,
    Sandbox,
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

    async def open_process(
        self,
        bridge: RuntimeBridge,
        allowed: AllowedAction,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: Stdio = "null",
    ) -> Process:
        """Start a command under the session's limits, with stderr merged into stdout."""
        if self.sandbox is None or not allowed.sandboxed:
            return await bridge.open_process(
                argv, cwd=cwd, env=env, stdin=stdin, stderr="stdout", grace=1
            )
        return await self.sandbox.open_process(
            bridge,
            argv,
            limits=self.turn.limits,
            network=allowed.network,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stderr="stdout",
            grace=1,
        )

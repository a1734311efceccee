"""The way through the gate, and into the sandbox, for what hostd does at a harness's request."""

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

from .report import Report


@dataclass(frozen=True, slots=True)
class Permit:
    """An action that may run. Whoever holds this finishes its card."""

    call_id: str
    sandboxed: bool = True
    network: Network = "none"


@dataclass(frozen=True, slots=True)
class Actions:
    turn: Turn
    report: Report
    sandbox: Sandbox | None
    """None with full access, and where there is none."""
    mask: Callable[[str], str]

    async def permit(self, tool: str, arguments: Mapping[str, Any], effects: Effects) -> Permit:
        """Show a card, and raise unless the gate allows what it shows."""
        if effects.kind == "command" and self.sandbox is None:
            effects = replace(effects, escalate=True)
        call_id = self.report.start(tool, arguments, effects)
        verdict = await self.turn.authorize(call_id, tool, arguments, effects)
        if not verdict.allowed:
            self.report.finish(call_id, "denied", verdict.reason)
            raise HostError(verdict.reason, kind="denied")
        return Permit(call_id, verdict.sandboxed, verdict.network)

    async def open_process(
        self,
        bridge: RuntimeBridge,
        permit: Permit,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: Stdio = "null",
    ) -> Process:
        """With its errors in its output. It has the session's limits, not the harness's."""
        if self.sandbox is None or not permit.sandboxed:
            return await bridge.open_process(
                argv, cwd=cwd, env=env, stdin=stdin, stderr="stdout", grace=1
            )
        return await self.sandbox.open_process(
            bridge,
            argv,
            limits=self.turn.limits,
            network=permit.network,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stderr="stdout",
            grace=1,
        )

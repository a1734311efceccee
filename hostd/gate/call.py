"""The `ToolContext` of one call, and its way into the sandbox."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from runtime_bridge import (
    Effects,
    HostError,
    PlanUpdated,
    Process,
    RuntimeBridge,
    Sandbox,
    Stdio,
)
from runtime_bridge.kernel import Entry, Scope

from .authorizer import Judge, Permit
from .call_environment import Terms
from .egress import Egress

MAX_STREAMED = 1 << 20
"""Characters of one call's output that subscribers see live."""


class CallContext:
    def __init__(self, judge: Judge, terms: Terms, scope: Scope, call_id: str) -> None:
        self.session_id = terms.session.id
        self.call_id = call_id
        self.cwd = terms.cwd
        self.env = terms.env
        self.limits = terms.limits
        self.output_limit = terms.output_limit
        self.bridge = RuntimeBridge(scope)
        self._judge = judge
        self._terms = terms
        self._granted: tuple[Permit, Egress] | None = None
        self._confined_by: Entry[Sandbox] | None = None
        self._streamed = 0

    @property
    def session_bridge(self) -> RuntimeBridge:
        return RuntimeBridge(self._terms.session.scope)

    @property
    def temp_dir(self) -> Path:
        return self._terms.session.temp_dir()

    def progress(self, text: str) -> None:
        if text and self._streamed < MAX_STREAMED and not self.bridge.closed:
            self._terms.stream(self.call_id, text[: MAX_STREAMED - self._streamed])
            self._streamed += len(text)

    def emit(self, event: PlanUpdated) -> None:
        self._terms.record("plan.updated", **asdict(event))

    async def open_process(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stdio = "null",
        stderr: Stdio = "stdout",
        grace: float = 1.0,
        owner: RuntimeBridge | None = None,
    ) -> Process:
        if self._granted is None:
            raise HostError("A tool may start a process only once its call has passed the gate.")
        if owner:  # the process outlives the call
            self._judge.watch.begin(self._terms.standing, owner)
        owner, cwd, env = owner or self.bridge, cwd or self.cwd, {**self.env, **(env or {})}
        options: dict[str, Any] = {"stdin": stdin, "stderr": stderr, "grace": grace}
        if self.limits.mode == "danger-full-access":
            return await owner.open_process(argv, cwd=cwd, env=env, **options)
        if (sandbox := await self._judge.sandbox()) is None:
            raise HostError("No sandbox is available to run it in. `hostd doctor` says why.")
        permit, egress = self._granted
        self._terms.session.temp_dir()
        self._confined_by = sandbox
        options |= {"limits": self.limits, "network": egress.network(permit.book)}
        start = partial(sandbox.value.open_process, owner, argv, cwd=cwd, env=env, **options)
        return await sandbox.scope.call(start)

    # The gate's side

    def grant(self, permit: Permit, effects: Effects, egress: Egress) -> None:
        self._granted = permit, egress
        if permit.outside and (effects.escalate or effects.kind == "command"):
            self.limits = replace(self.limits, mode="danger-full-access")
        elif permit.outside:
            self.limits = replace(
                self.limits,
                writable=(*self.limits.writable, *effects.writes),
                read_only=_without(self.limits.read_only, effects.writes),
                unreadable=_without(self.limits.unreadable, effects.writes),
            )

    def explanations(self, output: str, *, failed: bool) -> list[str]:
        """What the model should know of how the sandbox got in the way."""
        if self._granted is None or (sandbox := self._confined_by) is None:
            return []
        if refusals := self._granted[1].refusals:
            return [f"[The connection to {to} was denied: {why}]" for to, why in refusals.items()]
        words = sandbox.value.explain(output, self.limits) if failed and not sandbox.ended else None
        return [words] if words else []


def _without(roots: tuple[Path, ...], approved: tuple[Path, ...]) -> tuple[Path, ...]:
    return tuple(root for root in roots if not any(path.is_relative_to(root) for path in approved))

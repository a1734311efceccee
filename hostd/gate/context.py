"""The `ToolContext` of one call."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from runtime_bridge import PlanUpdated, Process, RuntimeBridge, Stdio
from runtime_bridge.kernel import Scope

from .terms import Terms

MAX_STREAMED = 1 << 20
"""Characters of one call's output that subscribers see live."""


class CallContext:
    def __init__(self, terms: Terms, scope: Scope, call_id: str) -> None:
        self.session_id = terms.session.id
        self.call_id = call_id
        self.cwd = terms.cwd
        self.env = terms.env
        self.limits = terms.limits
        self.output_limit = terms.output_limit
        self.bridge = RuntimeBridge(scope)
        self._terms = terms
        self._delta = terms.event("tool.delta", call_id=call_id)
        self._streamed = 0

    @property
    def temp_dir(self) -> Path:
        return self._terms.session.temp_dir()

    def progress(self, text: str) -> None:
        if text and self._streamed < MAX_STREAMED:
            self._terms.session.live(self._delta, text[: MAX_STREAMED - self._streamed])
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
    ) -> Process:
        return await self.bridge.open_process(
            argv,
            cwd=cwd or self.cwd,
            env={**self.env, **(env or {})},
            stdin=stdin,
            stderr=stderr,
            grace=grace,
        )

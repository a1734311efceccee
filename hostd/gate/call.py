"""The state of one call, and the view of it that the tool gets."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from runtime_bridge import (
    Action,
    Effects,
    HostError,
    Limits,
    PlanUpdated,
    Process,
    RuntimeBridge,
    Stdio,
    ToolCall,
    ToolStatus,
)
from runtime_bridge.kernel import Scope

from ..sessions import events
from ..sessions.surface import INTERRUPTED, OUTCOME_UNKNOWN
from ..wire import decode_line, encode_line
from .call_environment import CallEnvironment
from .egress import Egress
from .git_watch import GitWatch
from .project_guard import ProjectWatch
from .sandboxing import Sandboxing
from .schedule import Place
from .settings_files import with_current_settings

MAX_STREAMED = 1 << 20
"""Characters of one call's output that subscribers see live."""

_NOT_STARTED = "Not run: the call was cancelled before it started."


class Call:
    """All that changes while one call passes the gate. No other call shares it."""

    def __init__(self, env: CallEnvironment, request: ToolCall, place: Place | None = None) -> None:
        self.env = env
        self.place = place or Place()
        self.request = request
        self.id = request.call_id
        self.limits = with_current_settings(env.limits)
        """The session's limits, plus whatever was allowed for this call."""
        self.egress: Egress | None = None
        """None until the call is allowed."""
        self.action: Action | None = None
        """None until the tool runs."""
        self.filtered = False
        """Whether hooks must see its output first, so that none of it is shown live."""
        self.watch: ProjectWatch | None = None
        """None unless the call runs a command or touches files."""
        self.notes: list[str] = []
        """For the model, after the output."""
        self.resumed = False
        """Whether an earlier process logged its start, and left it waiting."""
        self.state: Mapping[str, Any] | None = None
        """What its running tool gave to `allow_restart`."""
        self.resumed_state: Mapping[str, Any] | None = None
        """The same from the earlier process, if the tool was running there."""
        self.observed = False
        """Whether its runtime logged its start, so that it is an observation on the surface."""
        self.authorizing = False
        self.unsandboxed = False
        self.reached_tool = False
        self.at_client = False
        """Whether a client is running it, which the Host can neither stop nor watch."""
        self.confined = False
        """Whether it has started a process in the sandbox."""
        self.streamed = 0
        self.cleanup = ExitStack()
        """Closes once its result is logged."""

    @property
    def interruption(self) -> str:
        """What to tell the model if the call is cancelled now."""
        if self.at_client:
            return OUTCOME_UNKNOWN
        return INTERRUPTED if self.reached_tool else _NOT_STARTED

    @property
    def status_if_cut(self) -> ToolStatus:
        """Its status if it is cancelled now."""
        return "unknown" if self.at_client else "interrupted"

    def allow(self, effects: Effects, egress: Egress, *, unsandboxed: bool) -> None:
        """Let the call start processes. Widen its limits if it may leave the sandbox."""
        self.egress, self.unsandboxed = egress, unsandboxed
        if effects.command is not None and not self.place.alone:
            self.limits = reading_only(self.limits)
        elif unsandboxed and (effects.escalate or effects.kind == "command"):
            self.limits = replace(self.limits, mode="danger-full-access")
        elif unsandboxed:
            self.limits = replace(
                self.limits,
                writable=(*self.limits.writable, *effects.writes),
                read_only=_without(self.limits.read_only, effects.writes),
                unreadable=_without(self.limits.unreadable, effects.writes),
            )


Ask = Callable[[Call, str, Sequence[str]], Awaitable[str | None]]


class CallContext:
    """The `ToolContext` that a call's tool and hooks receive."""

    def __init__(
        self, call: Call, scope: Scope, sandboxing: Sandboxing, git_watch: GitWatch, ask: Ask
    ) -> None:
        self.session_id = call.env.session.id
        self.call_id = call.id
        self.turn_id = call.env.turn_id
        self.cwd = call.env.cwd
        self.env = call.env.context.env
        self.output_limit = call.env.output_limit
        self.bridge = RuntimeBridge(scope)
        self._call = call
        self._session = call.env.session
        self._sandboxing = sandboxing
        self._git_watch = git_watch
        self._scope = scope
        self._ask = ask

    @property
    def limits(self) -> Limits:
        return self._call.limits

    @property
    def results_filtered(self) -> bool:
        return self._call.filtered

    @property
    def session_bridge(self) -> RuntimeBridge:
        return RuntimeBridge(self._session.scope)

    @property
    def temp_dir(self) -> Path:
        return self._session.temp_dir()

    def progress(self, text: str) -> None:
        call = self._call
        if text and call.streamed < MAX_STREAMED and not (call.filtered or self.bridge.closed):
            header = events.delta_header("tool.delta", call.env.turn_id, call.id)
            self._session.stream(header, text[: MAX_STREAMED - call.streamed])
            call.streamed += len(text)

    def mask(self, text: str) -> str:
        return self._session.mask()(text)

    def settled(self, text: str) -> int:
        return self._session.mask().settled(text)

    def emit(self, event: PlanUpdated) -> None:
        turn_id = self._call.env.turn_id
        self._session.record(events.plan_updated(turn_id, **asdict(event), call_id=self.call_id))

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        return await self._scope.call(self._ask, self._call, question, options)

    def seconds_waited(self) -> float:
        return self._call.egress.seconds_waited() if self._call.egress else 0.0

    @property
    def resumed_state(self) -> Mapping[str, Any] | None:
        return self._call.resumed_state

    def allow_restart(self, state: Mapping[str, Any]) -> None:
        call = self._call
        if not call.reached_tool:
            raise HostError("Only a tool's own run may call allow_restart.")
        if not call.unsandboxed:  # the next process would have to ask for that again
            call.state = decode_line(encode_line(dict(state)))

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
        call = self._call
        if call.egress is None:
            raise HostError("A tool may start a process only once its call has passed the gate.")
        if owner:  # the process outlives the call
            self._git_watch.begin(call.env.context, owner)
        watch = owner and call.watch and call.watch.prolonged(owner)
        call.confined = call.limits.mode != "danger-full-access"
        process = await self._sandboxing.open_process(
            call.env,
            owner or self.bridge,
            argv,
            call.limits,
            call.egress.network(),
            publish=owner is not None,
            cwd=cwd or self.cwd,
            env={**call.limits.environment(self.env), **(env or {})},
            stdin=stdin,
            stderr=stderr,
            grace=grace,
        )
        if owner and watch:
            owner.spawn(watch.poll, owner, process)
        if owner:
            self._session.background.append(process)
            owner.defer(partial(self._session.background.remove, process))
        return process


def reading_only(limits: Limits) -> Limits:
    """The same limits, with only the temp folder left writable. Without a sandbox, no change."""
    if limits.mode != "workspace-write":
        return limits
    writable = (limits.temp,) if limits.temp else ()
    return replace(
        limits,
        mode="read-only",
        writable=writable,
        readable=(*limits.readable, *limits.writable),
        read_only=(),
        watched=(),
        cache=None,
    )


def _without(roots: tuple[Path, ...], approved: tuple[Path, ...]) -> tuple[Path, ...]:
    return tuple(root for root in roots if not any(path.is_relative_to(root) for path in approved))

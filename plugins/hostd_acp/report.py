"""Turns a harness's `session/update` notifications into the events of a turn."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from acp import schema

from runtime_bridge import (
    Effects,
    HostError,
    Message,
    PlanStep,
    PlanUpdated,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolDelta,
    ToolFinished,
    ToolStarted,
    ToolStatus,
    Turn,
    Usage,
)

from .calls import Change, ReportedCall, as_text
from .launch import HarnessLaunch

MAX_MESSAGE = 16 << 20


@dataclass(slots=True)
class TrackedCall:
    """What has been logged of one of the harness's tool calls."""

    call: ReportedCall
    call_id: str | None = None
    """hostd's id, set when the call is logged. A harness may reuse its own ids."""
    denial: str | None = None
    streamed: str = ""
    finished: bool = False


class Reporter:
    """Emits one turn's events from a harness's updates."""

    def __init__(self, turn: Turn, launch: HarnessLaunch) -> None:
        self.cancelled = False
        """True after a cancel. ACP has no status for that, so stopped calls arrive as `failed`."""
        self._turn = turn
        self._launch = launch
        self._blank = ReportedCall(launch.entry.preset.reports)
        self._calls: dict[str, TrackedCall] = {}
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._unlogged = 0
        self._message_id: str | None = None

    @property
    def busy(self) -> bool:
        return any(tracked.call_id and not tracked.finished for tracked in self._calls.values())

    def update(self, update: object) -> None:
        match update:
            case schema.AgentMessageChunk() | schema.AgentThoughtChunk():
                self._say(update)
            case schema.ToolCallStart() | schema.ToolCallUpdate():
                self._progress(self.track(update, begins=isinstance(update, schema.ToolCallStart)))
            case schema.AgentPlanUpdate(entries=entries):
                steps = tuple(PlanStep(entry.content, entry.status) for entry in entries)
                self._turn.emit(PlanUpdated(steps))

    def end_message(self, *, truncated: bool = False) -> None:
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        self._text, self._reasoning, self._unlogged = [], [], 0
        if text or reasoning:
            parts = (Text(text),) if text else ()
            self._turn.emit(Message("assistant", parts, reasoning=reasoning, truncated=truncated))

    def end_prompt(self, stop_reason: schema.StopReason, usage: Usage | None) -> None:
        self.end_message(truncated=stop_reason == "max_tokens")
        if usage:
            self._turn.emit(usage)
            self._turn.emit(Usage())  # that was a total, which says nothing of window use

    def end(self) -> None:
        """Log the last message and the denied calls. The Host finishes the other open calls."""
        self.end_message()
        for tracked in self._calls.values():
            if tracked.call_id and tracked.denial and not tracked.finished:
                self.finish(tracked.call_id, "denied", tracked.denial)

    def track(self, change: Change, *, begins: bool) -> TrackedCall:
        """Apply a change to its call. With `begins`, a finished call's id starts a new call."""
        tracked = self._calls.get(change.tool_call_id)
        if tracked is None or (tracked.finished and begins):
            tracked = self._calls[change.tool_call_id] = TrackedCall(self._blank)
        if not tracked.finished:
            tracked.call = tracked.call.updated(change)
        return tracked

    def is_echo(self, call: ReportedCall) -> bool:
        """Whether the harness is reporting a call to a hostd tool, which is already logged."""
        alias = call.host_tool
        return alias is not None and any(tool.alias == alias for tool in self._launch.tools)

    def show(self, tracked: TrackedCall) -> str:
        if tracked.call_id is None:
            call = tracked.call
            tracked.call_id = self.start(call.tool, call.arguments, call.effects(self._turn.cwd))
        return tracked.call_id

    def start(self, tool: str, arguments: Mapping[str, Any], effects: Effects) -> str:
        self.end_message()
        call_id = new_call_id()
        remote = self._launch.entry.remote
        self._turn.emit(ToolStarted(call_id, tool, arguments, effects, card_only=remote))
        return call_id

    def finish(self, call_id: str, status: ToolStatus, output: str, **details: object) -> None:
        self._turn.emit(ToolFinished(call_id, status, output, details=details))

    def _say(self, chunk: schema.AgentMessageChunk | schema.AgentThoughtChunk) -> None:
        if chunk.message_id not in (None, self._message_id):
            self.end_message()
            self._message_id = chunk.message_id
        text = as_text(chunk.content)
        self._unlogged += len(text)
        if self._unlogged > MAX_MESSAGE:
            raise HostError(f"The harness sent a message of more than {MAX_MESSAGE} characters.")
        if isinstance(chunk, schema.AgentMessageChunk):
            self._text.append(text)
            self._turn.emit(TextDelta(text))
        else:
            self._reasoning.append(text)
            self._turn.emit(ReasoningDelta(text))

    def _progress(self, tracked: TrackedCall) -> None:
        call = tracked.call
        if tracked.finished or (not tracked.call_id and (call.is_incomplete or self.is_echo(call))):
            return
        call_id, output = self.show(tracked), call.output
        if call.status == "failed" and tracked.denial:
            self.finish(call_id, "denied", tracked.denial)
        elif call.status == "failed" or (call.status == "completed" and call.was_stopped):
            self.finish(call_id, "interrupted" if self.cancelled else "failed", output)
        elif call.status == "completed" and (code := call.exit_code):
            self.finish(call_id, "failed", output, exit_code=code)
        elif call.status == "completed":
            details = {"diff": diff} if (diff := call.diff) else {}
            self.finish(call_id, "completed", output, **details)
        else:
            if output.startswith(tracked.streamed) and (more := output[len(tracked.streamed) :]):
                self._turn.emit(ToolDelta(call_id, more))
                tracked.streamed = output
            return
        tracked.call, tracked.streamed, tracked.finished = self._blank, "", True


def new_call_id() -> str:
    """Return a new id for a tool call in hostd's log."""
    return f"acp-{secrets.token_hex(5)}"

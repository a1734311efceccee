"""Turns a harness's `session/update` notifications into the events of a turn."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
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

from .calls import Call, Change, as_text
from .launch import Launch

MAX_MESSAGE = 16 << 20


@dataclass(slots=True)
class Card:
    call: Call = field(default_factory=Call)
    call_id: str | None = None
    """Ours, once the card is shown: a harness may use an id of its own twice."""
    denial: str | None = None
    streamed: str = ""
    finished: bool = False


class Report:
    def __init__(self, turn: Turn, launch: Launch) -> None:
        self.cancelled = False
        """ACP has no status for a call that a cancel stopped, so a harness says `failed`."""
        self._turn = turn
        self._launch = launch
        self._cards: dict[str, Card] = {}
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._unlogged = 0
        self._message_id: str | None = None

    @property
    def busy(self) -> bool:
        return any(card.call_id and not card.finished for card in self._cards.values())

    def update(self, update: object) -> None:
        match update:
            case schema.AgentMessageChunk() | schema.AgentThoughtChunk():
                self._say(update)
            case schema.ToolCallStart() | schema.ToolCallUpdate():
                self._progress(self.card(update, begins=isinstance(update, schema.ToolCallStart)))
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
            self._turn.emit(Usage())  # that was a sum of requests, and no measure of the window

    def end(self) -> None:
        """The Host ends the other open cards, since it knows how the turn ended."""
        self.end_message()
        for card in self._cards.values():
            if card.call_id and card.denial and not card.finished:
                self.finish(card.call_id, "denied", card.denial)

    def card(self, change: Change, *, begins: bool) -> Card:
        """With `begins`, the id of a finished call stands for a new one."""
        card = self._cards.get(change.tool_call_id)
        if card is None or (card.finished and begins):
            card = self._cards[change.tool_call_id] = Card()
        if not card.finished:
            card.call = card.call.updated(change)
        return card

    def is_echo(self, call: Call) -> bool:
        """The harness tells of a call to one of hostd's tools, which has its own card."""
        alias = call.host_tool
        return alias is not None and any(tool.alias == alias for tool in self._launch.tools)

    def show(self, card: Card) -> str:
        if card.call_id is None:
            call = card.call
            card.call_id = self.start(call.tool, call.arguments, call.effects(self._turn.cwd))
        return card.call_id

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

    def _progress(self, card: Card) -> None:
        call = card.call
        still_being_written = call.status == "pending" and not call.arguments
        if card.finished or (not card.call_id and (still_being_written or self.is_echo(call))):
            return
        call_id, output = self.show(card), call.output
        if call.status == "failed" and card.denial:
            self.finish(call_id, "denied", card.denial)
        elif call.status == "failed":
            self.finish(call_id, "interrupted" if self.cancelled else "failed", output)
        elif call.status == "completed":
            details = {"diff": diff} if (diff := call.diff) else {}
            self.finish(call_id, "completed", output, **details)
        else:
            if output.startswith(card.streamed) and (more := output[len(card.streamed) :]):
                self._turn.emit(ToolDelta(call_id, more))
                card.streamed = output
            return
        card.call, card.streamed, card.finished = Call(), "", True


def new_call_id() -> str:
    return f"acp-{secrets.token_hex(5)}"

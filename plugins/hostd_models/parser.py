"""Turns a response stream into deltas and a final message. It does no I/O."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from runtime_bridge import (
    Message,
    ModelRequest,
    ModelResponse,
    ProviderData,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolResult,
    Usage,
)

from .failures import RequestFailure, content_filter_failure, failure_from_event
from .history import SAFE_CALL_ID, is_object
from .sse import EventDecoder

MAX_STREAM_BYTES = 256 * 2**20
SMALL_WINDOW = 16_384

Kind = Literal["reasoning", "text", "call"]


@dataclass(slots=True)
class AnswerPart:
    """One part of the answer (text, reasoning or a tool call), which grows as events arrive."""

    kind: Kind
    pieces: list[str] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    replay: dict[str, Any] = field(default_factory=dict)
    """Provider data, such as a signature, to send back with this block in later requests."""

    @property
    def text(self) -> str:
        """The text, or a call's arguments, received so far."""
        return _fix_surrogates("".join(self.pieces))

    def add_arguments(self, arguments: object) -> None:
        """Append to a call's arguments. Some servers send an object instead of JSON text."""
        if arguments not in (None, ""):
            self.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


class ResponseParser(ABC):
    """Builds one response from its stream. Each wire format subclasses it to read its events."""

    def __init__(self, request: ModelRequest) -> None:
        self.request = request
        self.blocks: list[AnswerPart] = []
        self.usage = Usage()
        self.truncated = False
        self.refused = False
        """Whether the server has marked the answer's text as the model's refusal."""
        self.complete = False
        """Whether the server has ended the answer. Its token usage may still follow."""
        self.events = 0
        self._decoder = EventDecoder()
        self._pending_deltas: list[TextDelta | ReasoningDelta] = []
        self._begun: set[Kind] = set()
        self._size = 0

    @abstractmethod
    def on_event(self, event: dict[str, Any]) -> None:
        """Apply one event of this format."""

    def on_done(self) -> None:  # noqa: B027
        """Handle `[DONE]`. Only Chat Completions uses it, but gateways add it everywhere."""

    def finalize(self) -> None:  # noqa: B027
        """Complete the blocks after the last event."""

    def feed(self, chunk: bytes) -> list[TextDelta | ReasoningDelta]:
        """Parse the next bytes of the stream, and return the deltas to show."""
        self._size += len(chunk)
        if self._size > MAX_STREAM_BYTES:
            limit = MAX_STREAM_BYTES // 2**20
            raise RequestFailure(
                "bad_request", f"sent over {limit} MiB", "Set model_max_output_tokens."
            )
        for data in self._decoder.feed(chunk):
            self._read(data)
        return self._deltas()

    def close(self) -> list[TextDelta | ReasoningDelta]:
        """Return the last deltas. Raises `RequestFailure` if the answer is incomplete."""
        last = self._decoder.close()
        streamed = self.events or last
        other_lines = bytes(self._decoder.other_lines).strip()
        if other_lines.startswith(b"error:"):  # A field of llama.cpp's own.
            other_lines = b'{"error":%b}' % other_lines.removeprefix(b"error:")
        for data in [*last, other_lines]:
            if data == b"[DONE]" or _is_json(data):  # Skip cut-off or non-event data.
                self._read(data)
        if self.complete:
            self.finalize()
            # As plain text it is an answer. Where JSON is due, corrections would only hide it.
            if self.refused and self.request.output_schema is not None:
                raise content_filter_failure(self.response().message.text)
            return self._deltas()
        if other_lines and not streamed:
            hint = "Check base_url and wire_api."
            raise RequestFailure(
                "bad_request", "sent no event stream", hint, detail=_decode(other_lines)
            )
        raise RequestFailure("network", "ended its stream before the answer was complete")

    def open(self, kind: Kind) -> AnswerPart:
        """Start a new block."""
        self.blocks.append(block := AnswerPart(kind))
        return block

    def write(self, block: AnswerPart, text: str | None) -> None:
        """Append text or reasoning to a block, and queue it as a delta."""
        if not text:
            return
        shown = _fix_surrogates(text)
        if not block.pieces:
            # A message's text joins its parts with a line break, so its deltas must too.
            shown = f"\n{shown}" if block.kind in self._begun else shown
            self._begun.add(block.kind)
        block.pieces.append(text)
        self._pending_deltas.append((TextDelta if block.kind == "text" else ReasoningDelta)(shown))

    def response(self) -> ModelResponse:
        """Return the finished response. Call it after `close`."""
        blocks = self._distinct_blocks()
        call_blocks = [block for block in blocks if block.kind == "call"]
        calls = tuple(self._with_unique_ids(call_blocks))
        layout: dict[str, Any] = {"blocks": [{"kind": b.kind, "keep": b.replay} for b in blocks]}
        pairs = zip(calls, call_blocks, strict=True)
        if own_ids := {c.call_id: b.call_id for c, b in pairs if _is_own_format(b.call_id)}:
            layout["ids"] = own_ids
        kept = own_ids or any(block.replay for block in blocks)
        kept = kept and is_object(json.dumps(layout))  # which it is not with a NaN in it
        message = Message(
            "assistant",
            parts=tuple(Text(block.text) for block in blocks if block.kind == "text"),
            calls=calls,
            reasoning="\n".join(b.text for b in blocks if b.kind == "reasoning" and b.pieces),
            provider_data=ProviderData(self.request.route.origin, layout) if kept else None,
        )
        return ModelResponse(message, usage=self.usage, truncated=self.truncated)

    def _with_unique_ids(self, calls: list[AnswerPart]) -> Iterator[ToolCall]:
        taken = {item.call_id for item in self.request.surface if isinstance(item, ToolResult)}
        for block in calls:
            usable = SAFE_CALL_ID.fullmatch(block.call_id) and block.call_id not in taken
            call_id = block.call_id if usable else f"call_{os.urandom(12).hex()}"
            taken.add(call_id)
            yield ToolCall(call_id, _fix_surrogates(block.name), block.text)

    def _distinct_blocks(self) -> list[AnswerPart]:
        """Return the blocks without empty text and duplicate calls.

        Equal calls with different ids count as two, except from a small model, since those often
        repeat a call by mistake.
        """
        window = self.request.route.context_window
        small = window is not None and window <= SMALL_WINDOW
        seen = set()
        blocks = []
        for block in self.blocks:
            if block.kind == "call":
                identity = (block.name, block.text, "" if small else block.call_id)
                if identity in seen:
                    continue
                seen.add(identity)
            if block.kind != "text" or block.pieces:
                blocks.append(block)
        # A call cut off before its first argument must not run as a call without arguments.
        if self.truncated and blocks and blocks[-1].kind == "call" and not blocks[-1].pieces:
            blocks.pop()
        return blocks

    def _deltas(self) -> list[TextDelta | ReasoningDelta]:
        pending, self._pending_deltas = self._pending_deltas, []
        return pending

    def _read(self, data: bytes) -> None:
        if (data := data.strip()) == b"[DONE]":
            self.on_done()
        elif data:
            self.events += 1
            try:
                event = json.loads(_decode(data))
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise failure_from_event(event)
                self.on_event(event)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                hint = "Check that wire_api is the format that this server speaks."
                detail = _decode(data)
                raise RequestFailure(
                    "network", "sent a malformed event", hint, detail=detail
                ) from error


def token_count(usage: Any, *path: str) -> int:
    """Return the token count at `path`, or 0 if the server left out any level of it."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) else 0


def stated_cost(usage: Any) -> float | None:
    """Return the dollars that a server such as OpenRouter says the request cost."""
    match usage:
        case {"cost": int(cost) | float(cost)} if 0 <= cost < math.inf:
            match usage:  # With the user's own key at the vendor, `cost` is only OpenRouter's fee.
                case {
                    "is_byok": True,
                    "cost_details": {"upstream_inference_cost": int(more) | float(more)},
                } if 0 <= more < math.inf:
                    return cost + more
            return cost
    return None


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")


def _is_own_format(call_id: str) -> bool:
    """Whether an id is one that other servers refuse, such as `functions.shell:0`."""
    return 0 < len(call_id) <= 512 and call_id.isprintable() and not SAFE_CALL_ID.fullmatch(call_id)


def _is_json(data: bytes) -> bool:
    try:
        return isinstance(json.loads(_decode(data)), dict)
    except (ValueError, RecursionError):
        return False


def _fix_surrogates(text: str) -> str:
    """Join surrogate pairs split between deltas, and replace lone ones, which UTF-8 lacks."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

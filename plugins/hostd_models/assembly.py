"""From a stream's bytes to deltas and a message. No I/O: each format reads its own events."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from pydantic_core import from_json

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

from .failures import Failure, failure_in
from .history import SAFE_CALL_ID, is_object
from .sse import EventDecoder

MAX_STREAM_BYTES = 256 * 2**20
SMALL_WINDOW = 16_384

Kind = Literal["reasoning", "text", "call"]


@dataclass(slots=True)
class Block:
    """One part of the answer, as far as it has come."""

    kind: Kind
    pieces: list[str] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    keep: dict[str, Any] = field(default_factory=dict)
    """What the provider wants back with this block in later requests."""

    @property
    def text(self) -> str:
        return _mend("".join(self.pieces))

    def add_arguments(self, arguments: object) -> None:
        """Some servers send the object itself instead of its JSON text."""
        if arguments not in (None, ""):
            self.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


class Assembly(ABC):
    def __init__(self, request: ModelRequest) -> None:
        self.request = request
        self.blocks: list[Block] = []
        self.usage = Usage()
        self.truncated = False
        self.complete = False
        """The server has said that the answer is whole. Its usage may still follow."""
        self.events = 0
        self._decoder = EventDecoder()
        self._unshown: list[tuple[Kind, str]] = []
        self._begun: set[Kind] = set()
        self._size = 0

    @abstractmethod
    def on_event(self, event: dict[str, Any]) -> None: ...

    def on_done(self) -> None:  # noqa: B027
        """`[DONE]` means something only in Chat Completions; gateways add it everywhere."""

    def settle(self) -> None:  # noqa: B027
        """Put the last touches to the blocks, once no more events can come."""

    def feed(self, chunk: bytes) -> list[TextDelta | ReasoningDelta]:
        self._size += len(chunk)
        if self._size > MAX_STREAM_BYTES:
            limit = MAX_STREAM_BYTES // 2**20
            raise Failure("bad_request", f"sent over {limit} MiB", "Set model_max_output_tokens.")
        for data in self._decoder.feed(chunk):
            self._read(data)
        return self._deltas()

    def close(self) -> list[TextDelta | ReasoningDelta]:
        """The stream has ended. Raises `Failure` unless the answer is whole."""
        last = self._decoder.close()
        streamed = self.events or last
        stray = bytes(self._decoder.stray).strip()
        if stray.startswith(b"error:"):  # A field of llama.cpp's own.
            stray = b'{"error":%b}' % stray.removeprefix(b"error:")
        for data in [*last, stray]:
            if data == b"[DONE]" or _is_json(data):  # Else it was cut off, or is no event at all.
                self._read(data)
        if self.complete:
            self.settle()
            return self._deltas()
        if stray and not streamed:
            hint = "Check base_url and wire_api."
            raise Failure("bad_request", "sent no event stream", hint, said=_decode(stray))
        raise Failure("network", "ended its stream before the answer was complete")

    def open(self, kind: Kind) -> Block:
        self.blocks.append(block := Block(kind))
        return block

    def write(self, block: Block, text: str | None) -> None:
        """Add text or reasoning to a block, and show it."""
        if not text:
            return
        shown = _mend(text)
        if not block.pieces:
            # A message's text joins its parts with a line break, so its deltas must too.
            shown = f"\n{shown}" if block.kind in self._begun else shown
            self._begun.add(block.kind)
        block.pieces.append(text)
        self._unshown.append((block.kind, shown))

    def response(self) -> ModelResponse:
        blocks = self._distinct_blocks()
        calls = [block for block in blocks if block.kind == "call"]
        layout = {"blocks": [{"kind": block.kind, "keep": block.keep} for block in blocks]}
        kept = any(block.keep for block in blocks) and is_object(json.dumps(layout))  # has no NaN
        message = Message(
            "assistant",
            parts=tuple(Text(block.text) for block in blocks if block.kind == "text"),
            calls=tuple(self._with_unique_ids(calls)) if calls else (),
            reasoning="\n".join(b.text for b in blocks if b.kind == "reasoning" and b.pieces),
            provider_data=ProviderData(self.request.route.origin, layout) if kept else None,
        )
        return ModelResponse(message, usage=self.usage, truncated=self.truncated)

    def _with_unique_ids(self, calls: list[Block]) -> Iterator[ToolCall]:
        taken = {item.call_id for item in self.request.surface if isinstance(item, ToolResult)}
        for block in calls:
            usable = SAFE_CALL_ID.fullmatch(block.call_id) and block.call_id not in taken
            call_id = block.call_id if usable else f"call_{os.urandom(12).hex()}"
            taken.add(call_id)
            yield ToolCall(call_id, _mend(block.name), block.text)

    def _distinct_blocks(self) -> list[Block]:
        """Without empty text and doubled calls.

        Equal calls under different ids are two calls, except from a small model: those stutter.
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
        # Cut off before its first argument, a call must not pass for one that has none.
        if self.truncated and blocks and blocks[-1].kind == "call" and not blocks[-1].pieces:
            blocks.pop()
        return blocks

    def _deltas(self) -> list[TextDelta | ReasoningDelta]:
        """What came together goes on together."""
        unshown, self._unshown = self._unshown, []
        return [
            (TextDelta if kind == "text" else ReasoningDelta)("".join(text for _, text in run))
            for kind, run in groupby(unshown, key=itemgetter(0))
        ]

    def _read(self, data: bytes) -> None:
        if (data := data.strip()) == b"[DONE]":
            self.on_done()
        elif data:
            self.events += 1
            try:
                event = _parse(data)
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise failure_in(event)
                self.on_event(event)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                hint = "Check that wire_api is the format that this server speaks."
                said = _decode(data)
                raise Failure("network", "sent a malformed event", hint, said=said) from error


def count(usage: Any, *path: str) -> int:
    """A token count that the server may have left out, at any level."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) else 0


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # The quick parser refuses bad UTF-8, and half of a surrogate pair.
        return json.loads(_decode(data))


def _is_json(data: bytes) -> bool:
    try:
        return isinstance(_parse(data), dict)
    except (ValueError, RecursionError):
        return False


def _mend(text: str) -> str:
    """Join surrogate pairs that deltas parted, and replace lone halves, which nothing can store."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

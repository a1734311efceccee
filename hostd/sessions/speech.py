"""Masks what a runtime says. Unlike hostd's own model, it may have read a secret by itself."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from runtime_bridge import Message, ReasoningDelta, Retrying, Text, TextDelta, TurnEvent

from ..gate.masking import Mask, MaskedStream


class MaskedSpeech:
    """The end of a delta that may begin a secret waits for the next delta, or for the message."""

    def __init__(self, current_mask: Callable[[], Mask]) -> None:
        self._current_mask = current_mask
        self._streams: dict[type[TextDelta | ReasoningDelta], MaskedStream] = {}

    def of(self, event: TurnEvent) -> Iterator[TurnEvent]:
        match event:
            case TextDelta(text) | ReasoningDelta(text):
                if (kind := type(event)) not in self._streams:
                    self._streams[kind] = MaskedStream(self._current_mask())
                if kind is TextDelta:
                    yield from self._finish(ReasoningDelta)
                if settled := self._streams[kind].feed(text):
                    yield kind(settled)
            case Message("assistant"):
                yield from self._finish(ReasoningDelta)
                yield from self._finish(TextDelta)
                mask = self._current_mask()
                parts = (Text(mask(p.text)) if isinstance(p, Text) else p for p in event.parts)
                yield replace(event, parts=tuple(parts), reasoning=mask(event.reasoning))
            case Retrying():
                self._streams.clear()
                yield event
            case _:
                yield event

    def _finish(self, kind: type[TextDelta | ReasoningDelta]) -> Iterator[TurnEvent]:
        if (stream := self._streams.pop(kind, None)) and (held := stream.finish()):
            yield kind(held)

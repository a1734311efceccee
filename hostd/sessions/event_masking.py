"""Masks the secrets in a session's events. Only `Session` uses it, so no writer can forget to."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from runtime_bridge import Event

from .masking import Mask, MaskedStream

# A field is masked unless it is listed here, so that a new one is safe by default.
_VERBATIM = frozenset(
    {"type", "time", "expires", "role", "status", "decision", "error_kind", "source", "images"}
    | {"session_id", "turn_id", "call_id", "approval_id", "parent", "child", "forked_from"}
    | {"question_id"}
)
_SETTINGS = frozenset(
    {"cwd", "agent", "runtime", "model", "approval_policy", "sandbox_mode", "approvals", "origin"}
    | {"mode"}
)
_VERBATIM_BY_TYPE = {
    "session.created": _SETTINGS,
    "session.updated": _SETTINGS,
    "turn.started": _SETTINGS | {"route"},
    "git.noted": _SETTINGS,
    "surface.replaced": frozenset({"reason", "turns", "replaces", "staged"}),
}
_FREE_FORM = ("arguments", "details", "output", "output_schema", "config")
"""A tool or a client names the keys in these, so none of them is special."""

_MAX_KEPT = 64 << 10


def masked_event(event: Mapping[str, Any], mask: Mask) -> Event:
    """An event without secrets. Ids, images, settings and hostd's own keywords stay as they are."""
    return _masked_fields(event, mask, _VERBATIM | _VERBATIM_BY_TYPE.get(event["type"], set()))


def _masked_fields(fields: Mapping[str, Any], mask: Mask, verbatim: frozenset[str]) -> Event:
    masked: Event = {}
    for name, value in fields.items():
        if name in verbatim:
            masked[name] = value
        elif name == "provider_data":  # it is signed, so it is kept whole or left out
            if not mask.knows_any_in(value):
                masked[name] = value
        else:
            masked[name] = mask.within(value) if name in _FREE_FORM else _masked(value, mask)
    return masked


def _masked(value: object, mask: Mask) -> object:
    if isinstance(value, Mapping):
        return _masked_fields(value, mask, _VERBATIM)
    if isinstance(value, list | tuple):
        return [_masked(item, mask) for item in value]
    return mask.within(value)


class _Stream(MaskedStream):
    """A masked stream that keeps the end of what it has shown, for late subscribers."""

    def __init__(self, mask: Mask, *, may_show_keys: bool) -> None:
        super().__init__(mask, may_show_keys=may_show_keys)
        self.shown: deque[str] = deque()
        self._length = 0

    def show(self, text: str) -> str:
        if text := self.feed(text):
            self.shown.append(text[-_MAX_KEPT:])
            self._length += len(self.shown[-1])
            while self._length - len(self.shown[0]) >= _MAX_KEPT:
                self._length -= len(self.shown.popleft())
        return text


class DeltaStreams:
    """A session's open streams of deltas. Each holds back what may be the start of a secret."""

    def __init__(self) -> None:
        self._streams: dict[tuple[object, ...], tuple[Event, _Stream]] = {}

    def feed(self, header: Event, text: str, mask: Mask) -> str:
        """Add text to the stream of a header, and return what can be shown now."""
        if (key := tuple(header.values())) not in self._streams:
            self._streams[key] = header, _Stream(mask, may_show_keys="call_id" in header)
        _, stream = self._streams[key]
        stream.mask = mask
        return stream.show(text)

    def so_far(self) -> Iterator[tuple[Event, str]]:
        """Yield the header of each open stream, with the end of the text that it has shown."""
        for header, stream in self._streams.values():
            if stream.shown:
                yield header, "".join(stream.shown)

    def ended_by(self, event: Mapping[str, Any]) -> Iterator[tuple[Event, str]]:
        """Close the streams that an event ends. Yields each header with the text it held back."""
        for key, (header, stream) in list(self._streams.items()):
            if _ends(event, header):
                del self._streams[key]
                if event["type"] != "model.retrying":  # which makes the deltas void
                    yield header, stream.finish()

    def abort(self, turn_id: str) -> Iterator[tuple[Event, str]]:
        """As `ended_by`, for the streams that a turn leaves unfinished."""
        for key, (header, stream) in list(self._streams.items()):
            if header.get("turn_id") == turn_id:
                del self._streams[key]
                yield header, stream.abort()


def _ends(event: Mapping[str, Any], header: Event) -> bool:
    if event.get("turn_id") != header.get("turn_id"):
        return False
    match event["type"]:
        case "tool.finished":
            return bool(event["call_id"] == header.get("call_id"))
        case "text.delta":
            return bool(header["type"] == "reasoning.delta")
        case "message":
            return event["role"] == "assistant" and "call_id" not in header
        case "model.retrying":
            return "call_id" not in header
    return False

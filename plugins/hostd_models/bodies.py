"""Encodes request bodies.

Each request repeats its session's whole history. Encoding all of it every time would take quadratic
time, so the bytes of all but the latest messages are cached.
"""

import json
from collections.abc import Set

from pydantic_core import to_json

from runtime_bridge import ModelRequest, SurfaceItem

from .history import AssistantMessage, HistoryRepairer, Item
from .wire import NO_IMAGES, NO_REPLAY, WireFormat, Workaround

MAX_KEPT_BYTES = 8 * 2**20


class BodyEncoder:
    """Encodes requests as JSON, and caches recent histories up to `MAX_KEPT_BYTES`."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire = wire
        self._kept: dict[object, tuple[_EncodedHistory, int]] = {}
        self._kept_bytes = 0

    def encode(self, request: ModelRequest, applied: Set[Workaround]) -> bytes:
        """Return the request's body, with the given workarounds applied."""
        key = request.cache_key, request.route.origin, frozenset(applied)
        history = self._take(key)
        if not (history and history.is_prefix_of(request)):
            history = _EncodedHistory(self._wire, request.route.origin, applied)
        body = history.encode(request)
        persistent = request.cache_key and all(each.persistent for each in applied)
        if persistent and history.stable and len(body) <= MAX_KEPT_BYTES:
            self._kept[key] = history, len(body)
            self._kept_bytes += len(body)
            while self._kept_bytes > MAX_KEPT_BYTES:
                self._take(next(iter(self._kept)))
        return body

    def _take(self, key: object) -> "_EncodedHistory | None":
        history, size = self._kept.pop(key, (None, 0))
        self._kept_bytes -= size
        return history


class _EncodedHistory:
    """One session's history, encoded up to its latest request."""

    def __init__(self, wire: WireFormat, origin: str, applied: Set[Workaround]) -> None:
        self.stable = bytearray()
        """The messages that nothing later can change, each with a comma after it."""
        self._wire = wire
        self._made = applied
        self._repairer = HistoryRepairer(
            None if NO_REPLAY in applied else origin, images=NO_IMAGES not in applied
        )
        self._surface: tuple[SurfaceItem, ...] = ()
        self._latest: list[Item] = []

    def is_prefix_of(self, request: ModelRequest) -> bool:
        return tuple(request.surface[: len(self._surface)]) == self._surface

    def encode(self, request: ModelRequest) -> bytes:
        wire, applied = self._wire, self._made
        self._latest += self._repairer.repair(request.surface[len(self._surface) :])
        self._surface = tuple(request.surface)
        if cut := _start_of_latest(self._latest):
            self.stable += _encode(wire.messages(self._latest[:cut], applied))[1:-1] + b","
            del self._latest[:cut]
        latest = wire.messages(self._latest, applied)
        wire.add_cache_marks(latest, applied)
        base_body = _encode(wire.base_body(request, applied)).removesuffix(b"]}")
        comma = b"," if latest and not base_body.endswith(b"[") else b""
        return b"".join((base_body, comma, self.stable, _encode(latest)[1:], b"}"))


def _start_of_latest(items: list[Item]) -> int:
    """Find the model's second-to-last turn. No format merges messages across its start."""
    from_model = [isinstance(item, AssistantMessage) for item in items]
    turns = [at for at in range(1, len(items)) if from_model[at] and not from_model[at - 1]]
    return turns[-2] if len(turns) >= 2 else 0


def _encode(value: object) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # The fast encoder rejects deep nesting and lone surrogates.
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="replace")

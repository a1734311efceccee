"""A request's bytes.

Each request repeats its session's whole history. Encoding it all every time would make a session
cost the square of its length, so the bytes of all but its latest part are kept and used again.
"""

import json
from collections.abc import Set

from pydantic_core import to_json

from runtime_bridge import ModelRequest, SurfaceItem

from .history import Answer, Item, Mender
from .wire import NO_IMAGES, NO_REPLAY, Concession, Wire

MAX_KEPT_BYTES = 8 * 2**20


class Bodies:
    """Keeps the histories that were sent last, until their requests add up to the limit."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._kept: dict[object, tuple[_Transcript, int]] = {}
        self._kept_bytes = 0

    def encode(self, request: ModelRequest, made: Set[Concession]) -> bytes:
        key = request.cache_key, request.route.origin, frozenset(made)
        transcript = self._take(key)
        if not (transcript and transcript.leads_to(request)):
            transcript = _Transcript(self._wire, request.route.origin, made)
        body = transcript.encode(request)
        lasting = request.cache_key and all(each.lasting for each in made)
        if lasting and transcript.settled and len(body) <= MAX_KEPT_BYTES:
            self._kept[key] = transcript, len(body)
            self._kept_bytes += len(body)
            while self._kept_bytes > MAX_KEPT_BYTES:
                self._take(next(iter(self._kept)))
        return body

    def _take(self, key: object) -> "_Transcript | None":
        transcript, size = self._kept.pop(key, (None, 0))
        self._kept_bytes -= size
        return transcript


class _Transcript:
    """One history, as far as it has come."""

    def __init__(self, wire: Wire, origin: str, made: Set[Concession]) -> None:
        self.settled = bytearray()
        """The messages that nothing later can change, each with a comma after it."""
        self._wire = wire
        self._made = made
        self._mender = Mender(None if NO_REPLAY in made else origin, images=NO_IMAGES not in made)
        self._surface: tuple[SurfaceItem, ...] = ()
        self._latest: list[Item] = []

    def leads_to(self, request: ModelRequest) -> bool:
        return tuple(request.surface[: len(self._surface)]) == self._surface

    def encode(self, request: ModelRequest) -> bytes:
        wire, made = self._wire, self._made
        self._latest += self._mender.mend(request.surface[len(self._surface) :])
        self._surface = tuple(request.surface)
        if cut := _start_of_latest(self._latest):
            self.settled += _encode(wire.messages(self._latest[:cut], made))[1:-1] + b","
            del self._latest[:cut]
        latest = wire.messages(self._latest, made)
        wire.mark(latest, made)
        opening = _encode(wire.opening(request, made)).removesuffix(b"]}")
        comma = b"," if latest and not opening.endswith(b"[") else b""
        return b"".join((opening, comma, self.settled, _encode(latest)[1:], b"}"))


def _start_of_latest(items: list[Item]) -> int:
    """Where the model's last turn but one begins. No format merges messages across that point."""
    answers = [isinstance(item, Answer) for item in items]
    turns = [at for at in range(1, len(items)) if answers[at] and not answers[at - 1]]
    return turns[-2] if len(turns) >= 2 else 0


def _encode(value: object) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # The quick encoder refuses deep nesting, and lone surrogates as vendors do.
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="replace")

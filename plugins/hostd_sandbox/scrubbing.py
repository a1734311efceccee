"""Takes secrets out of a response while it streams. Pure."""

from collections.abc import Mapping

from .messages import Headers

_MAX_FRAME_HEADER = 10


class Scrubber:
    """Replaces values in a stream, also across chunks. Substitutes have their value's length."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self.fed = 0
        """The number of bytes of the stream that it has been given."""
        self.has_replaced = False
        """Whether the stream has held a value."""
        self._replacements = sorted(replacements.items(), key=lambda pair: -len(pair[0]))
        self._held = b""

    def __call__(self, data: bytes) -> bytes:
        """Scrub bytes that are complete, such as a header."""
        for value, substitute in self._replacements:
            data = data.replace(value, substitute)
        return data

    @property
    def passed(self) -> int:
        """The number of bytes of the stream that it has returned."""
        return self.fed - len(self._held)

    def headers(self, headers: Headers) -> Headers:
        """Scrub the names and values of headers."""
        return [(self(name), self(value)) for name, value in headers]

    def feed(self, chunk: bytes) -> bytes:
        """Return what can be passed on. Only an end that may begin a value is held back."""
        data = self(given := self._held + chunk)
        self.fed += len(chunk)
        self.has_replaced |= data != given
        cut = min((_begun(data, value) for value, _ in self._replacements), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        """Return what was held back, at the end of the stream."""
        held, self._held = self._held, b""
        return held


class FrameScrubber(Scrubber):
    """Scrubs a WebSocket. It holds nothing back after a frame, which may be waiting for a reply."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        super().__init__(replacements)
        self._left_in_frame = 0
        self._partial_header = b""

    def feed(self, chunk: bytes) -> bytes:
        data, end = self._partial_header + chunk, self._left_in_frame
        while size := _frame_size(data[end : end + _MAX_FRAME_HEADER]):
            end += size
        self._partial_header, self._left_in_frame = data[end:], max(end - len(data), 0)
        passed = super().feed(chunk)
        return passed + self.finish() if end == len(data) else passed


def _frame_size(start: bytes) -> int:
    """Return the size of a server's frame (RFC 6455, 5.2), or 0 if its header is not whole."""
    length = start[1] & 0x7F if start[1:] else 0
    header = {126: 4, 127: _MAX_FRAME_HEADER}.get(length, 2)
    if len(start) < header:
        return 0
    return header + (int.from_bytes(start[2:header]) if header > 2 else length)


def _begun(data: bytes, value: bytes) -> int:
    """Return where an end of `data` starts that begins `value`, or else the length of `data`."""
    start = data.find(value[:1], max(len(data) - len(value) + 1, 0))
    while start >= 0 and not value.startswith(data[start:]):
        start = data.find(value[:1], start + 1)
    return len(data) if start < 0 else start

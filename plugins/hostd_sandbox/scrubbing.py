"""Takes secrets out of a response while it streams. Pure."""

import zlib
from collections.abc import Iterator, Mapping

from .messages import Headers, ProxyError

_CHUNK = 1 << 16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_DECODED = (b"gzip", b"x-gzip", b"deflate")


class Scrubber:
    """Replaces values in a stream, also across chunks. Substitutes have their value's length."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = sorted(replacements.items(), key=lambda pair: -len(pair[0]))
        self._held = b""

    def __call__(self, data: bytes) -> bytes:
        """Scrub bytes that are complete, such as a header."""
        for value, substitute in self._replacements:
            data = data.replace(value, substitute)
        return data

    def headers(self, headers: Headers) -> Headers:
        """Scrub the names and values of headers."""
        return [(self(name), self(value)) for name, value in headers]

    def feed(self, chunk: bytes) -> bytes:
        """Return what can be passed on. Only an end that may begin a value is held back."""
        data = self(self._held + chunk)
        cut = min((_begun(data, value) for value, _ in self._replacements), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        """Return what was held back, at the end of the stream."""
        held, self._held = self._held, b""
        return held


class Decoder:
    """Undoes a response's `Content-Encoding`, in which a secret could not be found."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)

    @classmethod
    def needed_for(cls, headers: Headers) -> "Decoder | None":
        """Return one if the body is compressed. Raises `ProxyError` for an unknown coding."""
        named = b",".join(value for name, value in headers if name.lower() == b"content-encoding")
        codings = [
            each for each in named.lower().replace(b",", b" ").split() if each != b"identity"
        ]
        if codings[1:] or (codings and codings[0] not in _DECODED):
            raise ProxyError(502, "The server's answer has a compression that was not asked for.")
        return cls() if codings else None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the decoded bytes in pieces of a bounded size. Raises `zlib.error`."""
        while True:
            if self._zlib.eof:  # a gzip stream may have several members
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (piece := self._zlib.decompress(data, _CHUNK))
            data = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if not data and (self._zlib.eof or len(piece) < _CHUNK):
                return


def accepting_what_is_decoded(headers: Headers) -> Headers:
    """Return a request's headers, asking only for answers that can be scrubbed."""
    values = {name.lower(): value.lower() for name, value in headers}
    compressed = b"gzip" in values.get(b"accept-encoding", b"") and b"range" not in values
    dropped = (b"accept-encoding", b"te", b"sec-websocket-extensions")
    kept = [header for header in headers if header[0].lower() not in dropped]
    return [*kept, (b"Accept-Encoding", b"gzip" if compressed else b"identity")]


def _begun(data: bytes, value: bytes) -> int:
    """Return where an end of `data` starts that begins `value`, or else the length of `data`."""
    start = data.find(value[:1], max(len(data) - len(value) + 1, 0))
    while start >= 0 and not value.startswith(data[start:]):
        start = data.find(value[:1], start + 1)
    return len(data) if start < 0 else start

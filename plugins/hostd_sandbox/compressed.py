"""Searches a compressed response for secrets, so that a clean one can pass unchanged. Pure."""

import re
import zlib
from collections import deque
from collections.abc import Iterator, Mapping

from .messages import Headers, ProxyError
from .scrubbing import Scrubber

_PIECE = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_SEARCHABLE = ([b"gzip"], [b"x-gzip"], [b"deflate"])
_NOT_COMPRESSION = b"identity none binary 7bit 8bit utf-8 utf8 aws-chunked".split()
"""Object stores return whatever label a file was uploaded with."""
_GZIP_ACCEPTED = re.compile(rb"\bgzip(?!\s*;\s*q=0(\.0*)?\s*(,|$))")


def accepting_what_is_searched(headers: Headers) -> Headers:
    """Return a request's headers, asking only for answers that can be searched."""
    values = {name.lower(): value.lower() for name, value in headers}
    gzip = _GZIP_ACCEPTED.search(values.get(b"accept-encoding", b"")) and b"range" not in values
    dropped = (b"accept-encoding", b"te", b"sec-websocket-extensions")
    kept = [header for header in headers if header[0].lower() not in dropped]
    return [*kept, (b"Accept-Encoding", b"gzip" if gzip else b"identity")]


def codings_of(headers: Headers) -> list[bytes]:
    """Return the compressions that a response's `Content-Encoding` names."""
    named = b",".join(value for name, value in headers if name.lower() == b"content-encoding")
    codings = named.lower().replace(b",", b" ").split()
    return [each for each in codings if each not in _NOT_COMPRESSION]


def ensure_searchable(status: int, headers: Headers) -> None:
    """Raise `ProxyError` for a compressed body that `Decoder` cannot undo."""
    if codings_of(headers) not in _SEARCHABLE:
        raise unsearchable("has a compression other than gzip or deflate, which was not asked for")
    ranges = [value for name, value in headers if name.lower() == b"content-range"]
    if status == 206 and not b"".join(ranges).startswith(b"bytes 0-"):
        raise unsearchable("is a later part of a compressed file")


def unsearchable(fault: str) -> ProxyError:
    """Return the answer for a response that could hide a secret."""
    return ProxyError(
        502,
        f"The server's answer {fault}, so hostd's sandbox cannot search it for the user's secret."
        " Ask for the whole file, or run the command outside the sandbox.",
    )


class Decoder:
    """Undoes gzip or deflate. Bytes that only claim to be gzip, or follow it, stay as they are."""

    def __init__(self, coding: bytes) -> None:
        self._may_be_bare = coding == b"deflate"
        self._zlib: zlib._Decompress | None = None
        self._start = b""
        self._is_plain = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the decoded bytes in pieces of a bounded size. Raises `zlib.error`."""
        while data and not self._is_plain:
            if not self._zlib:  # a gzip stream may have several members, padded with zeros
                data, self._start = self._start + data, b""
                data = data if self._may_be_bare else data.lstrip(b"\0")
                if len(data) < len(_GZIP_MAGIC):
                    self._start = data
                    return
                self._zlib, self._may_be_bare = self._decompressor(data), False
            if not self._zlib:
                self._is_plain = True
                break
            yield self._zlib.decompress(data, _PIECE)
            while not self._zlib.eof and (
                piece := self._zlib.decompress(self._zlib.unconsumed_tail, _PIECE)
            ):
                yield piece
            data = self._zlib.unused_data
            self._zlib = None if self._zlib.eof else self._zlib
        yield data

    def _decompressor(self, data: bytes) -> "zlib._Decompress | None":
        has_zlib_header = data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0
        if data.startswith(_GZIP_MAGIC) or has_zlib_header:
            return zlib.decompressobj(32 + zlib.MAX_WBITS)
        # Some servers send deflate without the header that RFC 9110 requires.
        return zlib.decompressobj(-zlib.MAX_WBITS) if self._may_be_bare else None


class CompressedBody:
    """Holds each chunk of a body until neither it nor what it decodes to can begin a secret."""

    def __init__(self, coding: bytes, replacements: Mapping[bytes, bytes]) -> None:
        self.held_size = 0
        self._coding = coding
        self._decoder = Decoder(coding)
        self._as_sent, self._decoded = Scrubber(replacements), Scrubber(replacements)
        self._held: deque[tuple[bytes, int, int]] = deque()
        """Each chunk, with where it ends in the body as sent and as decoded."""

    @property
    def has_secret(self) -> bool:
        """Whether a secret has been found. From then on `take` gives nothing."""
        return self._as_sent.has_replaced or self._decoded.has_replaced

    def search(self, chunk: bytes) -> Iterator[None]:
        """Add a chunk, in bounded steps. Raises `zlib.error`."""
        self._as_sent.feed(chunk)
        for piece in self._decoder.feed(chunk):
            self._decoded.feed(piece)
            yield
        self._held.append((chunk, self._as_sent.fed, self._decoded.fed))
        self.held_size += len(chunk)

    def finish(self) -> None:
        """Note the end of the body, after which nothing can begin a secret."""
        self._as_sent.finish()
        self._decoded.finish()

    def take(self) -> bytes:
        """Return the chunks that are known to be clean."""
        clean = bytearray()
        while self._held and not self.has_secret:
            _, as_sent, decoded = self._held[0]
            if as_sent > self._as_sent.passed or decoded > self._decoded.passed:
                break
            clean += self._held.popleft()[0]
        self.held_size -= len(clean)
        return bytes(clean)

    def rewound(self) -> tuple[Decoder, bytes]:
        """Return a new decoder, and the body so far. Nothing must have been taken."""
        return Decoder(self._coding), b"".join(chunk for chunk, _, _ in self._held)

"""HTTP/1.1 on one open stream, read by llhttp.

A model sends each token as a chunk of its own. Here all that one read brings comes as one piece.
docs/models.md compares this with httpx2 and aiohttp.
"""

import select
import zlib
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress

import anyio
from anyio.abc import ByteStream, SocketAttribute
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

MAX_HEAD_BYTES = 1 << 20

_READ_SIZE = 256 << 10


class BadResponse(Exception):
    """The server hung up too early, or its answer is not HTTP."""


BROKEN = (OSError, BadResponse, anyio.BrokenResourceError, anyio.EndOfStream)


class Response:
    """The methods whose names begin with `on_` are the parser's callbacks."""

    def __init__(self, stream: ByteStream, idle_timeout: float | None) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.reusable = False
        """It has been read to its end, and the connection can take another request."""
        self._stream = stream
        self._idle_timeout = idle_timeout
        self._ended = False
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # these endanger only a server, or a proxy
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    async def read_head(self) -> None:
        size = 0
        while not self.status:
            if size > MAX_HEAD_BYTES:
                raise BadResponse(f"its headers have over {MAX_HEAD_BYTES >> 20} MiB")
            size += await self._read()

    async def body(self) -> AsyncGenerator[bytes, None]:
        packed = self.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        packing = zlib.decompressobj(zlib.MAX_WBITS | 32) if packed else None
        while self._pieces or not self._ended:
            if not self._pieces:
                await self._read()
            data = b"".join(self._pieces)
            self._pieces.clear()
            if not packing:
                yield data
                continue
            try:  # in portions, since one read may unpack to a thousand times its size
                while portion := packing.decompress(data, _READ_SIZE):
                    yield portion
                    data = packing.unconsumed_tail
            except zlib.error as error:
                raise BadResponse(str(error)) from None

    async def _read(self) -> int:
        try:
            with anyio.fail_after(self._idle_timeout):
                data = await self._stream.receive(_READ_SIZE)
            self._parser.feed_data(data)
        except anyio.EndOfStream:
            if not self.status:
                raise BadResponse("it sent no response") from None
            if self.headers.keys() & {"content-length", "transfer-encoding"}:
                raise BadResponse("its response is incomplete") from None
            self._ended = True
            return 0
        except (HttpParserError, HttpParserUpgrade) as error:
            self.reusable = False
            raise BadResponse(f"its answer is not valid HTTP ({error})") from None
        return len(data)

    def on_message_begin(self) -> None:
        if self._ended:
            raise BadResponse("it answered twice")
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else it is a trailer
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # else the real answer follows
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self._ended, self.reusable = True, self._parser.should_keep_alive()


async def request(
    stream: ByteStream,
    line: str,
    headers: Mapping[str, str],
    content: bytes = b"",
    idle_timeout: float | None = None,
) -> Response:
    """Send a request, and read the head of its answer. The caller vouches for line and headers."""
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    # A server that refuses a request may hang up before it has read it all, and still say why.
    with anyio.fail_after(idle_timeout), suppress(anyio.BrokenResourceError):
        await stream.send(f"{line} HTTP/1.1\r\n{fields}\r\n".encode() + content)
    response = Response(stream, idle_timeout)
    await response.read_head()
    return response


def is_quiet(stream: ByteStream) -> bool:
    """Between requests, anything to read means that the server has hung up."""
    if (descriptor := stream.extra(SocketAttribute.raw_socket).fileno()) < 0:
        return False
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return not poll.poll(0)

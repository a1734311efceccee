"""Passes a server's response on to the client, without the secrets in it.

A compressed body cannot be edited in place. One that holds no secret passes byte for byte. Its
start waits a moment, so that one with a secret there can be sent decoded and scrubbed instead.
If a secret comes later, the response ends before it.
"""

import zlib
from collections.abc import Mapping

import anyio
import anyio.lowlevel
import h11

from .compressed import CompressedBody, Decoder, codings_of, ensure_searchable, unsearchable
from .messages import HttpStream, ProxyError, forwarded_response
from .scrubbing import Scrubber

MAX_HELD = 1 << 20

_WAIT_FOR_A_FILE = 5.0
_WAIT_FOR_A_STREAM = 0.2
_SECRET_IN_A_RANGE = (
    "The server's answer is a part of a compressed file that holds the user's secret, which"
    " hostd's sandbox cannot take out of a part. Ask for the whole file."
)


class Download:
    """One response on its way. `run` raises `ProxyError` if it cannot be passed on safely."""

    def __init__(
        self, server: HttpStream, client: HttpStream, replacements: Mapping[bytes, bytes]
    ) -> None:
        self._server = server
        self._client = client
        self._replacements = replacements
        self._scrub = Scrubber(replacements)
        self._end: h11.EndOfMessage | None = None

    async def run(self) -> int:
        """Relay the response to its end, or to a switch of protocols. Return its status."""
        while isinstance(head := await self._server.receive(), h11.InformationalResponse):
            # An HTTP/1.0 client would take an interim answer for the final one.
            if head.status_code == 101 or self._client.state.their_http_version != b"1.0":
                await self._client.send(forwarded_response(head, self._scrub))
            if head.status_code == 101:
                return head.status_code
        assert isinstance(head, h11.Response)  # h11 raises for anything else
        if self._replacements and (codings := codings_of(list(head.headers))):
            try:
                await self._pass_compressed(head, CompressedBody(codings[0], self._replacements))
            except zlib.error:
                raise unsearchable("has damaged compression") from None
        else:
            await self._send_head(head)
            while chunk := await self._next_chunk():
                await self._client.send_data(self._scrub.feed(chunk))
        assert self._end
        await self._client.send_data(self._scrub.finish())
        trailers = self._scrub.headers(self._end.headers.raw_items())
        await self._client.send(h11.EndOfMessage(headers=trailers))
        return head.status_code

    async def _send_head(self, head: h11.Response, *, decoded: bool = False) -> None:
        # The rest of a refused upload is not read, so no other request can follow it.
        last = head.status_code >= 300 and self._client.state.their_state is h11.SEND_BODY
        await self._client.send(forwarded_response(head, self._scrub, decoded=decoded, last=last))

    async def _pass_compressed(self, head: h11.Response, body: CompressedBody) -> None:
        has_length = b"content-length" in dict(head.headers)
        deadline = anyio.current_time() + (_WAIT_FOR_A_FILE if has_length else _WAIT_FOR_A_STREAM)
        while not (self._end or body.has_secret or body.held_size > MAX_HELD):
            with anyio.CancelScope(deadline=deadline) as waiting:
                chunk = await self._next_chunk()
            if waiting.cancelled_caught:
                break
            await self._search(head, body, chunk)
        if body.has_secret and head.status_code == 206:  # its range counts compressed bytes
            raise ProxyError(502, _SECRET_IN_A_RANGE)
        await self._send_head(head, decoded=body.has_secret)
        if body.has_secret:
            await self._pass_decoded(*body.rewound())
            return
        await self._client.send_data(body.take())
        while not self._end:
            await self._search(head, body, await self._next_chunk())
            await self._client.send_data(body.take())
            if body.has_secret or body.held_size > MAX_HELD:
                raise ProxyError(502, "The rest of the server's answer may hold a secret.")

    async def _search(self, head: h11.Response, body: CompressedBody, chunk: bytes) -> None:
        if not chunk:
            body.finish()
            return
        ensure_searchable(head.status_code, list(head.headers))  # an answer to HEAD has no chunk
        for _ in body.search(chunk):
            await anyio.lowlevel.checkpoint()

    async def _pass_decoded(self, decoder: Decoder, chunk: bytes) -> None:
        while chunk:
            for piece in decoder.feed(chunk):
                await self._client.send_data(self._scrub.feed(piece))
            chunk = await self._next_chunk()

    async def _next_chunk(self) -> bytes:
        """Return the next part of the body, or nothing at its end."""
        while not self._end:
            event = await self._server.receive()
            if isinstance(event, h11.EndOfMessage):
                self._end = event
            elif isinstance(event, h11.Data) and event.data:
                return bytes(event.data)
        return b""

"""An HTTP listener on loopback for one harness, which answers one request on each connection.

The Host's own listener cannot serve here: a harness that reached it would reach every route on it.
"""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio
import h11
from anyio.abc import SocketStream

from runtime_bridge import RuntimeBridge

MAX_CONNECTIONS = 256

_HEAD_TIMEOUT = 30.0
_ACCEPT_RETRY_DELAY = 0.1
_BROKEN = (OSError, anyio.BrokenResourceError, h11.ProtocolError, ValueError)


@dataclass(frozen=True, slots=True)
class ListenerResponse:
    """An HTTP response."""

    status: int
    body: str = ""
    media_type: str = "text/plain"


class ListenerRequest:
    """An HTTP request, whose body is read only on demand."""

    method = b""
    authorization = b""

    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._state = h11.Connection(h11.SERVER)

    async def read_head(self) -> None:
        """Raise `ValueError` if the client sends none."""
        with anyio.fail_after(_HEAD_TIMEOUT):
            if not isinstance(head := await self._next_event(), h11.Request):
                raise ValueError("no request")
        self.method = head.method
        self.authorization = dict(head.headers).get(b"authorization", b"")

    async def body(self, limit: int) -> bytearray:
        """Return the body. Raise `ValueError` if it has more than `limit` bytes."""
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > limit:
                raise ValueError("too long")
        return body

    async def answer(self, reply: ListenerResponse) -> None:
        """Send the response, and wait for the client to close, so that no reset can destroy it."""
        body = reply.body.encode()
        headers = {"content-type": reply.media_type, "content-length": str(len(body))}
        headers |= {"allow": "POST", "connection": "close"}
        head = h11.Response(status_code=reply.status, headers=list(headers.items()))
        await self._stream.send(self._state.send(head) + body)
        await self._stream.send_eof()
        with anyio.move_on_after(_HEAD_TIMEOUT):
            async for _ in self._stream:
                pass

    async def _next_event(self) -> object:
        while (event := self._state.next_event()) is h11.NEED_DATA:
            self._state.receive_data(await anext(self._stream, b""))
        return event


def listen(
    bridge: RuntimeBridge, serve: Callable[[ListenerRequest], Awaitable[ListenerResponse]]
) -> int:
    """Serve on a free port of 127.0.0.1 until `bridge` closes, and return the port."""
    listener = socket.create_server(("127.0.0.1", 0))
    bridge.defer(listener.close)
    listener.setblocking(False)
    slots = anyio.Semaphore(MAX_CONNECTIONS)

    async def answer(connection: socket.socket) -> None:
        try:
            with suppress(*_BROKEN), connection:
                async with await SocketStream.from_socket(connection) as stream:
                    await (request := ListenerRequest(stream)).read_head()
                    await request.answer(await serve(request))
        finally:
            slots.release()

    async def accept() -> None:
        while True:
            await slots.acquire()
            await anyio.wait_readable(listener)
            try:
                bridge.spawn(answer, listener.accept()[0])
            except OSError:  # the client has left, or descriptors have run out
                slots.release()
                await anyio.sleep(_ACCEPT_RETRY_DELAY)

    bridge.spawn(accept)
    return int(listener.getsockname()[1])

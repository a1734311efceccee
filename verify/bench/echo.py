"""The most that Python can do on a unix socket: uvloop, sending each byte straight back."""

import asyncio
import socket
from typing import cast

import uvloop


class Echo(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._transport.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        asyncio.get_running_loop().stop()


if __name__ == "__main__":
    loop = uvloop.new_event_loop()
    loop.run_until_complete(loop.connect_accepted_socket(Echo, socket.socket(fileno=0)))
    loop.run_forever()

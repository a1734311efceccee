"""The egress proxy's TCP connection to a server.

A server that refuses an upload often answers and then resets the connection. The event loop's own
streams close at the first write that fails, which discards that answer before it is read.
"""

import os
import socket
from contextlib import suppress

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream


class ServerSocket(ByteStream):
    """A stream that reports a broken connection only to its reader, after all that arrived."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._failure: OSError | None = None

    @classmethod
    async def connect(cls, address: str, port: int) -> "ServerSocket":
        """Connect to an IP address. Raises `OSError`."""
        connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                connection.connect((address, port))
            await anyio.wait_writable(connection)
            if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
        except BaseException:
            connection.close()
            raise
        return cls(connection)

    def is_quiet(self) -> bool:
        """Whether the connection is open, with nothing to read."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def receive(self, max_bytes: int = 65536) -> bytes:
        await anyio.lowlevel.checkpoint()
        while True:
            try:
                data = self._socket.recv(max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self._socket)
                continue
            if data:
                return data
            # The kernel reports a reset once, and a write may have taken that report.
            raise self._failure or anyio.EndOfStream

    async def send(self, item: bytes) -> None:
        """Send bytes, or discard them if the server has gone."""
        await anyio.lowlevel.checkpoint()
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)
            except BrokenPipeError:  # it closed in good order, or the failure is known
                return
            except OSError as error:
                self._failure = error
                return

    async def send_eof(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        if self._socket.fileno() >= 0:
            anyio.notify_closing(self._socket)
            self._socket.close()

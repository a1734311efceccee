"""The Host's ends of a child's pipes, as anyio byte streams."""

import asyncio
import errno
import os
from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.lowlevel
from anyio.abc import ByteReceiveStream, ByteSendStream

_MAX_PIPE_SIZE = 1 << 20


class _PipeEnd:
    """A non-blocking descriptor. Closing it wakes any task that waits on it."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()

    def close(self) -> None:
        """Close the descriptor. This is idempotent."""
        if self._descriptor is not None:
            self._unwatch()
            os.close(self._descriptor)
            self._descriptor = None
            self._ready.set()

    async def aclose(self) -> None:
        self.close()

    async def _wait(self, watch: Callable[[int, Callable[[], None]], object]) -> None:
        assert self._descriptor is not None
        self._ready.clear()
        watch(self._descriptor, self._ready.set)
        try:
            await self._ready.wait()
        finally:
            self._unwatch()

    def _unwatch(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)


class PipeReader(_PipeEnd, ByteReceiveStream):
    """A child's stdout or stderr."""

    _buffered = b""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """Return the next bytes. Raise `anyio.EndOfStream` when there are no more."""
        await anyio.lowlevel.checkpoint()  # a flood of output must not starve the loop
        while self._descriptor is not None:
            try:
                if data := _read(self._descriptor, max_bytes):
                    return data
                self.close()
            except BlockingIOError:
                await self._wait(self._loop.add_reader)
        if not self._buffered:
            raise anyio.EndOfStream
        data, self._buffered = self._buffered[:max_bytes], self._buffered[max_bytes:]
        return data

    def finish(self) -> None:
        """Buffer the unread output and close the descriptor, once all writers have exited."""
        if self._descriptor is not None:
            with suppress(BlockingIOError):
                while (room := _MAX_PIPE_SIZE - len(self._buffered)) and (
                    data := _read(self._descriptor, room)
                ):
                    self._buffered += data
            self.close()


class PipeWriter(_PipeEnd, ByteSendStream):
    """A child's stdin."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._lock = anyio.Lock()  # two senders' bytes must not interleave

    async def send(self, item: bytes) -> None:
        """Write all of `item`. Raise `anyio.BrokenResourceError` if the pipe is closed."""
        rest = memoryview(item)
        async with self._lock:
            while rest:
                if self._descriptor is None:
                    raise anyio.BrokenResourceError("the process's input is closed")
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    await self._wait(self._loop.add_writer)
                except OSError as error:
                    if not isinstance(error, ConnectionError) and error.errno != errno.EIO:
                        raise
                    self.close()


def _read(descriptor: int, max_bytes: int) -> bytes:
    try:
        return os.read(descriptor, max_bytes)
    except OSError as error:
        if error.errno == errno.EIO:  # how a terminal reports the end
            return b""
        raise

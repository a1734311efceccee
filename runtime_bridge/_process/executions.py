"""The Host's side of judging the programs that a tree starts. `_exec_calls.py` is the keeper's."""

from __future__ import annotations

import marshal
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from .pipes import PipeReader, PipeWriter

if TYPE_CHECKING:
    from .._kernel.scope import Scope

_ALLOW, _DENY = b"A", b"D"


@dataclass(frozen=True, slots=True)
class Execution:
    """A program that a process is about to start. Paths are as that process sees them."""

    argv: tuple[str, ...]
    path: Path
    target: Path
    """`path`, with links resolved."""
    cwd: Path


Judge: TypeAlias = Callable[[Execution], Awaitable[str | None]]
"""Returns why a program must not start, or None to let it. If it raises, nothing starts."""


def connect_judge(scope: Scope, judge: Judge) -> socket.socket:
    """Return a socket for a keeper. Its questions go to `judge`, until all copies are closed."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    own = scope.child("judge")
    own.defer(ours.close)

    async def accept() -> None:
        try:
            while True:
                await anyio.wait_readable(ours)
                message, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
                if not message:
                    return
                for descriptor in descriptors:
                    own.spawn(_answer, judge, socket.socket(fileno=descriptor))
        finally:
            own.release()

    own.spawn(accept)
    return theirs


async def _answer(judge: Judge, connection: socket.socket) -> None:
    async def withdraw_on_close() -> None:
        with suppress(anyio.EndOfStream, ConnectionError):
            await reader.receive()
        tasks.cancel_scope.cancel()

    with connection, suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
        async with (
            BufferedByteReceiveStream(PipeReader(os.dup(connection.fileno()))) as reader,
            PipeWriter(connection.detach()) as writer,
        ):
            size = int.from_bytes(await reader.receive_exactly(4), "big")
            argv, *paths = marshal.loads(await reader.receive_exactly(size))
            words = tuple(map(os.fsdecode, argv))
            execution, reply = Execution(words, *map(Path, map(os.fsdecode, paths))), _DENY
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(withdraw_on_close)
                reason = await judge(execution)
                reply = _ALLOW if reason is None else _DENY + reason.encode(errors="replace")
                tasks.cancel_scope.cancel()
            await writer.send(reply)

"""A transport over a process that the Host owns. The SDK's own would spawn behind its back."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from runtime_bridge import Process

from .launch import MAX_MESSAGE
from .log import MAX_LINE, MAX_LINES, ServerLog, lines_of

_LAST_WORDS = 0.1  # seconds to read on after an exit, since a grandchild may hold the pipes open
_ERROR = re.compile(r"^[\w.]*Error\b.*:")


class Stdio:
    def __init__(self, process: Process, log: ServerLog) -> None:
        self._process = process
        self._log = log
        self._last_error = ""
        self._flooded = False

    @property
    def cause(self) -> str:
        """Why the messages have ended."""
        if self._flooded:
            return f"It sent a message of more than {MAX_MESSAGE >> 20} MiB."
        code = self._process.returncode
        if code is None:
            return "It closed its output."
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"It {how}." + (f" It last said: {self._last_error}" if self._last_error else "")

    @asynccontextmanager
    async def streams(
        self,
    ) -> AsyncIterator[
        tuple[ObjectReceiveStream[SessionMessage], ObjectSendStream[SessionMessage]]
    ]:
        process = self._process
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage]()
        with inbox, incoming, outgoing, outbox:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_write, outbox, process.stdin)
                tasks.start_soon(self._read_errors, process.stderr)
                tasks.start_soon(self._read_until_exit, process.stdout, inbox)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    async def _read_until_exit(
        self, stdout: ByteReceiveStream, inbox: ObjectSendStream[SessionMessage]
    ) -> None:
        async def finish_after(end: Callable[[], Awaitable[object]]) -> None:
            await end()
            await anyio.sleep(_LAST_WORDS)
            race.cancel_scope.cancel()

        async with inbox, anyio.create_task_group() as race:
            race.start_soon(finish_after, self._process.wait)
            race.start_soon(finish_after, partial(self._read, stdout, inbox))

    async def _read(
        self, stdout: ByteReceiveStream, inbox: ObjectSendStream[SessionMessage]
    ) -> None:
        with suppress(anyio.BrokenResourceError):
            async for lines in lines_of(stdout, MAX_MESSAGE):
                for line in lines:
                    if len(line) > MAX_MESSAGE:
                        self._flooded = True
                        return
                    if message := _message(line):
                        await inbox.send(message)
                    else:
                        self._log.add("stdout", line)

    async def _read_errors(self, stderr: ByteReceiveStream) -> None:
        async for lines in lines_of(stderr, 2 * MAX_LINE):
            for line in lines[-MAX_LINES:]:
                self._log.add("stderr", line)
                if _tells_more(text := line.decode(errors="replace").strip(), self._last_error):
                    self._last_error = text


async def _write(outbox: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    """In a task of its own, so that a cancelled call never leaves half a line."""
    async for item in outbox:
        with suppress(anyio.BrokenResourceError):  # the reader will say why
            text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            await stdin.send(f"{text}\n".encode())


def _message(line: bytes) -> SessionMessage | None:
    """A banner without a newline, or a BOM, may come before the JSON."""
    if (start := line.find(b"{")) >= 0:
        with suppress(ValidationError):
            text = line[start:].decode(errors="replace")
            return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    return None


def _tells_more(line: str, earlier: str) -> bool:
    """Node ends a crash with a stack and its version, so the line that names an error is kept."""
    return bool(line) and (bool(_ERROR.search(line)) or not _ERROR.search(earlier))

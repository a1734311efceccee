"""A transport over a process that the Host owns. The SDK's own would spawn behind its back."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from runtime_bridge import PeerEnded, Process, RuntimeBridge, StdioPeer

from .launch import MAX_MESSAGE
from .log import MAX_LINES, ServerLog

_ERROR = re.compile(r"^[\w.]{0,200}Error\b.*:")


class StdioTransport:
    """The message streams that the SDK needs, for a server that runs as a child process."""

    def __init__(self, bridge: RuntimeBridge, process: Process, log: ServerLog) -> None:
        self._peer = StdioPeer(bridge, process, max_line=MAX_MESSAGE, on_stderr=self._log_stderr)
        self._log = log
        self._last_error = ""

    @property
    def cause(self) -> str:
        """Why the messages have ended."""
        quote = f" It last printed: {self._last_error}" if self._last_error else ""
        return f"It {self._peer.cause}.{quote}"

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage]()
        with inbox, incoming, outgoing, outbox:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write, outbox)
                tasks.start_soon(self._read, inbox)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    async def _read(self, inbox: ObjectSendStream[SessionMessage]) -> None:
        with suppress(PeerEnded, anyio.BrokenResourceError):
            while True:
                line = await self._peer.receive_line()
                if message := _message(line):
                    await inbox.send(message)
                else:
                    self._log.add("stdout", line)
        await inbox.aclose()

    async def _write(self, outbox: ObjectReceiveStream[SessionMessage]) -> None:
        """Runs in its own task, so that a cancelled call never leaves half a line."""
        async for item in outbox:
            text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            await self._peer.send(text.encode())

    def _log_stderr(self, lines: list[bytes]) -> None:
        for line in lines[-MAX_LINES:]:
            self._log.add("stderr", line)
            if _tells_more(text := line.decode(errors="replace").strip(), self._last_error):
                self._last_error = text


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

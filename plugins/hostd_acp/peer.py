"""JSON-RPC with a harness over its stdio.

The protocol's package has a connection too, but that one starts tasks which no scope owns, reads
lines of any length, and may hand over a result before the notifications that preceded it.
"""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
from acp import RequestError
from anyio.streams.buffered import BufferedByteReceiveStream
from pydantic import ValidationError

from runtime_bridge import HostError, InternalError, Process, RuntimeBridge

from .entries import first_problem

Json: TypeAlias = dict[str, Any]

MAX_LINE = 64 << 20
MAX_OPEN_REQUESTS = 256
_KEPT_NOISE = 2_000
_EXIT_PATIENCE = 5.0  # on a busy machine, the news of an exit can lag the end of the output


class Gone(Exception):
    """The harness can answer no more. The message goes after its name."""


class Peer:
    def __init__(
        self,
        bridge: RuntimeBridge,
        process: Process,
        on_request: Callable[[str, Json], Awaitable[Json]],
        on_notification: Callable[[str, Json], None],
    ) -> None:
        self.ended: Exception | None = None
        self.last_heard = anyio.current_time()
        self._bridge = bridge
        self._process = process
        self._on_request = on_request
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json | None]] = {}
        self._answering: dict[anyio.CancelScope, object] = {}
        self._noise = b""
        self._stderr_read = anyio.Event()
        for work in (self._read, self._read_stderr, self._end_with_process):
            bridge.spawn(work)

    @property
    def last_words(self) -> str:
        """The end of what the harness printed that was not JSON-RPC."""
        return self._noise.decode(errors="replace").strip()

    async def request(self, method: str, params: Json) -> Json:
        """Raises `RequestError` if the harness refuses, and `Gone` if it ends first."""
        number = next(self._ids)
        self._waiting[number] = reply = asyncio.get_running_loop().create_future()
        try:
            if not self.ended:
                await self._send({"id": number, "method": method, "params": params})
            message = None if self.ended and not reply.done() else await reply
        finally:
            del self._waiting[number]
        if message is None:
            assert self.ended
            raise self.ended
        if isinstance(error := message.get("error"), dict):
            raise RequestError(error.get("code", 0), str(error.get("message")), error.get("data"))
        return _object(message.get("result"))

    async def notify(self, method: str, params: Json) -> None:
        await self._send({"method": method, "params": params})

    async def _send(self, message: Json) -> None:
        assert self._process.stdin
        with suppress(anyio.BrokenResourceError):  # reading will tell why
            await self._process.stdin.send(
                json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
            )

    async def _read(self) -> None:
        assert self._process.stdout
        lines = BufferedByteReceiveStream(self._process.stdout)
        cause: Exception = Gone("was stopped")
        try:
            while len(line := await lines.receive_until(b"\n", MAX_LINE + 1)) <= MAX_LINE:
                self._receive(line)
            raise anyio.DelimiterNotFound(MAX_LINE)
        except anyio.DelimiterNotFound:
            cause = Gone(f"sent a message of more than {MAX_LINE >> 20} MiB")
        except anyio.IncompleteRead:
            cause = Gone("closed its output")
            with anyio.move_on_after(_EXIT_PATIENCE):
                cause = Gone(f"exited with code {await self._process.wait()}")
                await self._stderr_read.wait()
        except HostError as error:  # such as a log that cannot be written
            cause = error
        except Exception as error:
            cause = InternalError.logged(error)
        finally:
            self.ended = cause
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_result(None)

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        async for chunk in self._process.stderr:
            self._note(chunk)
        self._stderr_read.set()

    async def _end_with_process(self) -> None:
        """Or a descendant that holds its output open would hide its end."""
        await self._process.wait()
        self._process.release()

    def _note(self, noise: bytes) -> None:
        self._noise = (self._noise + noise)[-_KEPT_NOISE:]

    def _receive(self, line: bytes) -> None:
        try:
            message = _object(json.loads(line, parse_constant=str))
        except (ValueError, RecursionError):
            message = {}
        match message:
            case {"method": str(method), "id": number}:
                if len(self._answering) >= MAX_OPEN_REQUESTS:
                    raise HostError(f"The harness has {MAX_OPEN_REQUESTS} requests open at once.")
                self._answering[scope := anyio.CancelScope()] = number
                self._bridge.spawn(self._answer, scope, method, _object(message.get("params")))
            case {"method": "$/cancel_request", "params": {"requestId": withdrawn}}:
                for scope, number in self._answering.items():
                    if number == withdrawn:
                        scope.cancel()
            case {"method": str(method)}:
                self._on_notification(method, _object(message.get("params")))
            case {"id": int(number)} if number in self._waiting:
                if not self._waiting[number].done():
                    self._waiting[number].set_result(message)
            case _:
                self._note(line + b"\n")
                return
        self.last_heard = anyio.current_time()

    async def _answer(self, scope: anyio.CancelScope, method: str, params: Json) -> None:
        outcome: Json = {"error": RequestError.request_cancelled().to_error_obj()}
        try:
            with scope:
                outcome = {"result": await self._on_request(method, params)}
        except RequestError as error:
            outcome = {"error": error.to_error_obj()}
        except ValidationError as error:
            outcome = {"error": {"code": -32602, "message": first_problem(error)}}
        except HostError as error:
            outcome = {"error": {"code": -32603, "message": str(error)}}
        except Exception as error:
            outcome = {"error": {"code": -32603, "message": str(InternalError.logged(error))}}
        finally:
            number = self._answering.pop(scope)
            self.last_heard = anyio.current_time()
        await self._send({"id": number, **outcome})


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}

"""JSON-RPC with a harness over its stdio.

The protocol's package has a connection too, but that one starts tasks which no scope owns, reads
lines of any length, and may hand over a result before the notifications that preceded it.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import anyio
from acp import RequestError
from pydantic import ValidationError

from runtime_bridge import HostError, InternalError, PeerEnded, Process, RuntimeBridge, StdioPeer

from .entries import first_problem

Json: TypeAlias = dict[str, Any]

MAX_LINE = 64 << 20
MAX_OPEN_REQUESTS = 256


class HarnessConnection:
    """A JSON-RPC connection to a harness, over its stdin and stdout."""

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
        self.stdio = StdioPeer(bridge, process, max_line=MAX_LINE)
        self._on_request = on_request
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json | None]] = {}
        self._answering: dict[anyio.CancelScope, object] = {}
        bridge.spawn(self._read)

    async def request(self, method: str, params: Json) -> Json:
        """Raises `RequestError` if the harness refuses, and `PeerEnded` if it ends first."""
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
        await self.stdio.send({"jsonrpc": "2.0", **message})

    async def _read(self) -> None:
        cause: Exception = PeerEnded("was stopped")
        try:
            while True:
                self._receive(await self.stdio.receive())
        except (PeerEnded, HostError) as error:  # the latter for a log that cannot be written
            cause = error
        except Exception as error:
            cause = InternalError.logged(error)
        finally:
            self.ended = cause
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_result(None)

    def _receive(self, message: Json) -> None:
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
                self.stdio.reject()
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

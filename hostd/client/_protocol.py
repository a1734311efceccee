"""One connection's JSON-RPC state, with no I/O, so that both clients behave alike."""

from __future__ import annotations

import json
import os
from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from ._errors import ClientError, Disconnected, RpcError, UsageError

if TYPE_CHECKING:
    from .types import Event, Notification, Params

MAX_LINE = 64 << 20
READ_SIZE = 256 << 10


class Reply:
    """The answer to a request, which may not have come yet."""

    def __init__(self) -> None:
        self.done = False
        self._outcome: Any = ClientError("The Host has not answered yet.")

    def result(self) -> Any:
        if isinstance(self._outcome, ClientError):
            raise self._outcome
        return self._outcome

    def _settle(self, outcome: Any) -> None:
        self.done, self._outcome = True, outcome


class Exchange:
    def __init__(self) -> None:
        self.events: defaultdict[str, deque[Event]] = defaultdict(deque)
        self.notifications: deque[Notification] = deque()
        self._ids = count(1)
        self._replies: dict[int, Reply] = {}
        self._partial = bytearray()
        self._ending: ClientError | None = None

    def request(self, method: str, params: Params | None) -> tuple[bytes, Reply]:
        """The line to send, and where its answer will appear."""
        self.check_open()
        number = next(self._ids)
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params or {}}
        line = json.dumps(request, separators=(",", ":"), allow_nan=False, default=_as_json)
        if len(line) >= MAX_LINE:
            raise UsageError(f"This {method} request is over the limit of {MAX_LINE >> 20} MiB.")
        reply = self._replies[number] = Reply()
        return f"{line}\n".encode(), reply

    def feed(self, data: bytes) -> None:
        """Take what the socket gave. No bytes mean that it closed."""
        if not data:
            self.end(Disconnected("The connection to the Host closed: it stopped or was killed."))
            return
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                self._take(json.loads(line))

    def end(self, cause: ClientError) -> None:
        self._ending = self._ending or cause
        while self._replies:
            self._replies.popitem()[1]._settle(self._ending)

    def check_open(self) -> None:
        if self._ending:
            raise self._ending

    def _take(self, message: Any) -> None:
        if message.get("method") == "session.event":
            self.events[message["params"]["session_id"]].append(message["params"])
        elif "method" in message:
            self.notifications.append(message)
        elif message["id"] is None:
            # The Host refused the connection, or could not tell which request it was reading.
            self.end(_outcome(message))
        elif reply := self._replies.pop(message["id"], None):
            reply._settle(_outcome(message))


def _outcome(response: Any) -> Any:
    if error := response.get("error"):
        return RpcError(error["code"], error["message"], error.get("data"))
    return response["result"]


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")

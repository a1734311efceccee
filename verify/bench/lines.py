"""JSON-RPC as JSON lines. One client drives every harness, so no vendor's is in the figures."""

import itertools
import json
import socket
from collections.abc import Iterable
from typing import Any

from ..kit.daemon import TIMEOUT

Json = dict[str, Any]


class Lines:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(TIMEOUT)
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._ids = itertools.count(1)

    def close(self) -> None:
        self._reader.close()
        self._connection.close()

    def write(self, message: Json) -> None:
        self._connection.sendall(f"{json.dumps(message)}\n".encode())

    def send(self, method: str, params: Json | None = None, *, answered: bool = True) -> int:
        number = next(self._ids)
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
        self.write(message | {"id": number} if answered else message)
        return number

    def receive(self) -> Json:
        if not (line := self._reader.readline()):
            raise ConnectionError("the other side hung up")
        message: Json = json.loads(line)
        if "error" in message:
            raise RuntimeError(f"a request failed: {message['error']}")
        return message

    def call(self, method: str, params: Json | None = None) -> Any:
        return self.call_all(method, [params])[0]

    def call_all(self, method: str, each: Iterable[Json | None]) -> list[Any]:
        """Send all the requests at once, and return their results in order."""
        numbers = [self.send(method, params) for params in each]
        results: dict[int, Any] = {}
        while len(results) < len(numbers):
            message = self.receive()
            if "method" not in message and message["id"] >= numbers[0]:
                results[message["id"]] = message.get("result")
        return [results[number] for number in numbers]

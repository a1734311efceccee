"""The agent's side of ACP, one request at a time."""

import json
import sys
import uuid
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


class Refused(Exception):
    """The Host answered a request with an error."""


class Wire:
    def __init__(self) -> None:
        self._session = uuid.uuid4().hex

    def serve(self, respond: Callable[[str], str]) -> None:
        """`respond` gets the text of each prompt, and returns the last words of its turn."""
        while True:
            request = self._hear()
            result: Json = {"sessionId": self._session}
            if request.get("method") == "initialize":
                result = {"protocolVersion": 1}
            elif request.get("method") == "session/prompt":
                blocks = request["params"]["prompt"]
                self.say(respond("\n".join(block.get("text", "") for block in blocks)))
                result = {"stopReason": "end_turn"}
            if "id" in request and "method" in request:
                self.send(id=request["id"], result=result)

    def say(self, text: str, padded_to: int = 0) -> None:
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        params = {"sessionId": self._session, "update": chunk}
        self.send(padded_to, method="session/update", params=params)

    def post(self, request_id: object, method: str, /, **params: object) -> None:
        self.send(id=request_id, method=method, params={"sessionId": self._session, **params})

    def ask(self, method: str, /, **params: object) -> Json:
        self.post("awaited", method, **params)
        while (reply := self._hear()).get("id") != "awaited":
            pass
        if "error" in reply:
            raise Refused(reply["error"]["message"])
        return dict(reply["result"])

    def start(self, line: str) -> str:
        """Start a command in a terminal of the Host's."""
        return str(self.ask("terminal/create", command=line)["terminalId"])

    def send(self, padded_to: int = 0, /, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}).ljust(padded_to), flush=True)

    def _hear(self) -> Json:
        return dict(json.loads(sys.stdin.readline() or sys.exit()))

"""One connection's JSON-RPC state, with no I/O, so that both clients behave alike."""

from __future__ import annotations

import json
import os
from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import ClientError, Disconnected, RpcError, UsageError
from ._resuming import Environments, Subscriptions, is_repeatable

if TYPE_CHECKING:
    from ._typed import FunctionTool, OutputType
    from .types import Event, Notification, Params, ToolRequest

MAX_LINE = 64 << 20
READ_SIZE = 256 << 10

_MAX_UNANSWERED_CONNECTIONS = 100
"""How many connections in a row may close without one answer."""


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


class _Pending(NamedTuple):
    """A request that has no answer yet."""

    method: str
    params: Any
    line: bytes
    reply: Reply
    output_type: OutputType | None


class Exchange:
    """Pairs requests with answers, and queues all else. It can outlast a connection.

    It always follows a daemon's restart, which loses nothing. `reconnect` is for other breaks.
    """

    def __init__(self, *, reconnect: bool = False) -> None:
        self.events: defaultdict[str, deque[Event]] = defaultdict(deque)
        self.subscribed: set[str] = set()
        """The sessions whose events were asked for. The answer may not have come yet."""
        self.notifications: deque[Notification] = deque()
        self.tool_calls: deque[tuple[FunctionTool, ToolRequest]] = deque()
        self.lost = False
        """Whether the connection broke, and `resume` is due on a new one."""
        self.reconnect = reconnect
        self._restarting = False
        self._unanswered_connections = 0
        self._ids = count(1)
        self._pending: dict[int, _Pending] = {}
        self._undelivered: set[Reply] = set()
        self._renewals: set[Reply] = set()
        self._subscriptions = Subscriptions()
        self._environments = Environments()
        self._functions: dict[str, dict[str, FunctionTool]] = {}
        self._partial = bytearray()
        self._ending: ClientError | None = None

    def request(self, method: str, params: Params | None) -> tuple[bytes, Reply]:
        """The line to send, and where its answer will appear."""
        self.check_open()
        number, output_type = next(self._ids), None
        if isinstance(params, Mapping):
            params, output_type = self._without_python(method, dict(params))
        params = self._environments.restore(method, params)
        line, reply = _encode(number, method, params), Reply()
        if len(line) > MAX_LINE:
            raise UsageError(f"This {method} request is over the limit of {MAX_LINE >> 20} MiB.")
        self._pending[number] = _Pending(method, params, line, reply, output_type)
        match method, params:
            case "session.subscribe", {"session_id": str(session_id)} | [str(session_id), *_]:
                self.subscribed.add(session_id)
            case "session.unsubscribe", {"session_id": str(session_id)} | [str(session_id), *_]:
                self.subscribed.discard(session_id)
        return line, reply

    def leftover_event(self, session_id: str) -> Event:
        """An event from a subscription that has ended. Raises if there is none."""
        if queue := self.events.get(session_id):
            return queue.popleft()
        self.check_open()
        raise UsageError(
            f"This client has not subscribed to the session {session_id}, so no event would come."
            " Call subscribe(session_id) first, or read_events(session_id) for past events."
        )

    def undelivered(self, reply: Reply) -> None:
        """Note that a request never reached the Host, so that it is safe to send again."""
        self._undelivered.add(reply)

    def feed(self, data: bytes) -> None:
        """Take what the socket gave. No bytes mean that it closed."""
        if not data:
            self._lose(Disconnected("The connection to the Host closed: it stopped or was killed."))
            return
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                self._take(json.loads(line))

    def resume(self) -> bytes:
        """The lines to send first on a new connection."""
        self.lost = self._restarting = False
        repeats = [pending.line for _, pending in sorted(self._pending.items())]
        renewals = [self.request(*renewal) for renewal in self._subscriptions.renewals()]
        self._renewals = {reply for _, reply in renewals}
        self._undelivered.clear()
        return b"".join([*(line for line, _ in renewals), *repeats])

    def cancellations(self) -> bytes:
        """The lines that abort the pending runs. The Host would wait for a named one's caller."""
        runs = [each.params for each in self._pending.values() if each.method == "turn.run"]
        named = (run for run in runs if is_repeatable("turn.run", run) and "session_id" in run)
        turns = [{name: run[name] for name in ("session_id", "turn_id")} for run in named]
        return b"".join(self.request("turn.cancel", turn)[0] for turn in turns)

    def end(self, cause: ClientError) -> None:
        self._ending, self.lost = self._ending or cause, False
        while self._pending:
            self._pending.popitem()[1].reply._settle(self._ending)

    def check_open(self) -> None:
        if self._ending:
            raise self._ending

    def _without_python(self, method: str, params: dict[str, Any]) -> tuple[Any, OutputType | None]:
        """Put schemas in place of the functions and the type among a request's params."""
        if method == "tool.attach" and any(map(callable, params.get("tools", ()))):
            from ._typed import FunctionTool

            tools = [FunctionTool(each) if callable(each) else each for each in params["tools"]]
            functions = {tool.name: tool for tool in tools if callable(tool)}
            self._functions.setdefault(params["session_id"], {}).update(functions)
            params["tools"] = [
                tool.spec if isinstance(tool, FunctionTool) else tool for tool in tools
            ]
        if not method.startswith("turn."):
            return params, None
        output_type, schema = None, params.pop("output_schema", None)
        if not isinstance(schema, Mapping | str | list | int | None):
            from ._typed import OutputType

            output_type = OutputType(schema)
            schema = output_type.schema
        if schema is not None and method != "turn.wait":
            params["output_schema"] = schema
        return params, output_type

    def _lose(self, cause: ClientError) -> None:
        self._unanswered_connections += 1
        wanted = self.reconnect or self._restarting
        if self._ending or not wanted or self._unanswered_connections > _MAX_UNANSWERED_CONNECTIONS:
            self.end(cause)
            return
        self.lost = True
        self._partial.clear()
        self.tool_calls.clear()  # the Host has given up on these
        for number, (method, params, _, reply, _) in list(self._pending.items()):
            safe = self._restarting or reply in self._undelivered or is_repeatable(method, params)
            if reply in self._renewals or not safe:
                del self._pending[number]
                reply._settle(cause)
        if not self._restarting:
            self._restore_environments()

    def _restore_environments(self) -> None:
        self._environments.note_loss()
        for number, pending in self._pending.items():
            params = self._environments.restore(pending.method, pending.params)
            if params is not pending.params:
                line = _encode(number, pending.method, params)
                self._pending[number] = pending._replace(params=params, line=line)

    def _take(self, message: Any) -> None:
        if message.get("method") == "host.restarting":
            self._restarting = True
        elif "method" in message:
            self._take_notification(message)
        elif message["id"] is None:
            # The Host refused the connection, or could not tell which request it was reading.
            error = _outcome(message)
            if not (self.reconnect and error.kind == "scope_closed"):  # else it closes next
                self.end(error)
        elif pending := self._pending.pop(message["id"], None):
            self._unanswered_connections, outcome = 0, _outcome(message)
            if isinstance(outcome, RpcError) and outcome.kind == "restarting":
                self._keep_for_next_process(message["id"], pending, outcome.data)
            else:
                self._take_answer(pending, outcome)

    def _keep_for_next_process(self, number: int, pending: _Pending, error: Any) -> None:
        """The request was not run, or else its turn goes on, and only needs waiting for."""
        if "turn_id" in error:
            turn = {name: error[name] for name in ("session_id", "turn_id")}
            pending = pending._replace(params=turn, line=_encode(number, "turn.wait", turn))
        self._pending[number] = pending
        self._undelivered.add(pending.reply)

    def _take_notification(self, message: Any) -> None:
        method, params = message["method"], message["params"]
        self._subscriptions.note_notification(method, params)
        if method == "session.event":
            self.events[params["session_id"]].append(params)
        elif method == "tool.request" and (
            tool := self._functions.get(params["session_id"], {}).get(params["name"])
        ):
            self.tool_calls.append((tool, params))
        else:
            self.notifications.append(message)

    def _take_answer(self, pending: _Pending, outcome: Any) -> None:
        method, renewed = pending.method, pending.reply in self._renewals
        if not isinstance(outcome, RpcError):
            if renewed:
                self.notifications.extend(self._subscriptions.missed(method, outcome))
            self._subscriptions.note_result(method, pending.params, outcome)
            self._environments.note_result(method, pending.params, outcome)
            outcome = pending.output_type.convert(outcome) if pending.output_type else outcome
        elif renewed and outcome.kind not in ("scope_closed", "not_found"):
            self.end(Disconnected(f"After a lost connection, {method} failed: {outcome}"))
        pending.reply._settle(outcome)


def response_to(request: ToolRequest, output: object, *, failed: bool = False) -> dict[str, Any]:
    """The params of `tool.respond`. Of an exception, the model gets its type and its message."""
    text = f"{type(output).__name__}: {output}" if failed else output
    return {"request_id": request["request_id"], "output": text, "failed": failed}


def _encode(number: int, method: str, params: Any) -> bytes:
    request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params or {}}
    text = json.dumps(request, separators=(",", ":"), allow_nan=False, default=_as_json)
    return f"{text}\n".encode()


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

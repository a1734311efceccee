"""What a client remembers, so that it can go on over a new connection. It does no I/O."""

from collections.abc import Iterator, Mapping
from typing import Any

_REPEATABLE = frozenset(
    {"turn.wait", "tool.attach", "tool.list", "approval.list", "approval.subscribe"}
    | {"session.subscribe", "session.events", "session.get", "session.list"}
)


def is_repeatable(method: str, params: Any) -> bool:
    """Whether sending a request twice does no more than sending it once."""
    named = isinstance(params, Mapping) and params.get("turn_id")
    return method in _REPEATABLE or bool(named and method.startswith("turn."))


class Environments:
    """The `env` that this client gave each session. It is never stored, so a crash loses it."""

    def __init__(self) -> None:
        self._given: dict[str, Mapping[str, str]] = {}
        self._at_risk: set[str] = set()

    def note_result(self, method: str, params: Any, result: Any) -> None:
        match method, params:
            case "session.create", {"env": Mapping() as env}:
                self._given[result["session_id"]] = dict(env)
            case (
                "session.update" | "turn.run" | "turn.start",
                {"session_id": session_id, "env": Mapping() as env},
            ):
                self._given[session_id] = dict(env)
                self._at_risk.discard(session_id)
            case "session.close" | "session.delete", {"session_id": session_id}:
                self._given.pop(session_id, None)
                self._at_risk.discard(session_id)

    def note_loss(self) -> None:
        self._at_risk = set(self._given)

    def restore(self, method: str, params: Any) -> Any:
        """Return a request's params, with the `env` added if it starts a turn that may lack it."""
        match method, params:
            case "turn.run" | "turn.start", {"session_id": str(session_id), "input": _}:
                if session_id in self._at_risk and params.get("env") is None:
                    return {**params, "env": self._given[session_id]}
        return params


class Subscriptions:
    """The subscriptions and tools of a connection, and how far its events have come."""

    def __init__(self) -> None:
        self._last_seq: dict[str, int] = {}
        self._tools: dict[str, Any] = {}
        self._open_approvals: set[str] | None = None
        self._open_questions: set[str] = set()
        self._others: dict[str, tuple[str, Any]] = {}

    def note_result(self, method: str, params: Any, result: Any) -> None:
        match method, params:
            case "session.subscribe", {"session_id": session_id}:
                after = params.get("after")
                self._last_seq[session_id] = result["seq"] if after is None else after
            case "session.unsubscribe", {"session_id": session_id}:
                self._last_seq.pop(session_id, None)
            case "session.delete", {"session_id": session_id}:
                self._last_seq.pop(session_id, None)
                self._tools.pop(session_id, None)
            case "tool.attach", {"session_id": session_id}:
                self._tools[session_id] = params
            case "question.subscribe", _:
                self._others[method] = method, params
                self._open_questions = {each["question_id"] for each in result["questions"]}
            case "host.keep_alive" | "plugin.watch", _:
                self._others[f"{method} {params}"] = method, params
            case "approval.subscribe", _:
                self._open_approvals = {each["approval_id"] for each in result["approvals"]}

    def note_notification(self, method: str, params: Any) -> None:
        match method, params:
            case "session.event", {"session_id": session_id, "seq": seq}:
                if session_id in self._last_seq and "child" not in params:
                    self._last_seq[session_id] = seq
            case "approval.event", {"approval_id": approval_id} if self._open_approvals is not None:
                if params["type"] == "approval.requested":
                    self._open_approvals.add(approval_id)
                else:
                    self._open_approvals.discard(approval_id)
            case "question.event", {"type": "question.asked", "question_id": question_id}:
                self._open_questions.add(question_id)
            case "question.event", {"question_id": question_id}:
                self._open_questions.discard(question_id)

    def missed(self, method: str, result: Any) -> Iterator[Any]:
        """From a renewal's result, the notifications of what was asked without a connection."""
        if method == "approval.subscribe":
            for each in result["approvals"]:
                if each["approval_id"] not in (self._open_approvals or ()):
                    yield {"method": "approval.event", "params": each}
        elif method == "question.subscribe":
            for each in result["questions"]:
                if each["question_id"] not in self._open_questions:
                    yield {"method": "question.event", "params": each}

    def renewals(self) -> Iterator[tuple[str, Any]]:
        """The requests that put a new connection in the same state."""
        for params in self._tools.values():
            yield "tool.attach", params
        yield from self._others.values()
        for session_id, seq in self._last_seq.items():
            yield "session.subscribe", {"session_id": session_id, "after": seq}
        if self._open_approvals is not None:
            yield "approval.subscribe", {}

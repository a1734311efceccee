"""Turns the Host's events into spans and measurements, named by the GenAI conventions."""

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Meter
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from runtime_bridge import Event

MAX_CONTENT = 16_000

_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "hostd.usage.cost",
}


class Recorder:
    """Turns events into spans and metrics. Content is included only if `mask` is given."""

    def __init__(
        self, tracer: Tracer, meter: Meter, mask: Callable[[str, str], str] | None
    ) -> None:
        self._tracer = tracer
        self._mask = mask
        self._turns: dict[str, Span] = {}
        self._calls: dict[tuple[str, str], Span] = {}
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._outcomes = meter.create_counter("hostd.outcomes", "{operation}")

    def record(self, event: Event) -> None:
        match event["type"]:
            case "turn.started":
                self._turn_started(event)
            case "message" if event["role"] == "user" and not event.get("source"):
                if span := self._turns.get(event["session_id"]):
                    self._message(span, event, "gen_ai.input.messages", role="user")
            case "turn.finished":
                self._turn_finished(event)
            case "tool.started":
                self._tool_started(event)
            case "tool.finished":
                if span := self._calls.pop((event["session_id"], event["call_id"]), None):
                    self._content(span, event, "gen_ai.tool.call.result", event["output"])
                    self._end(span, "execute_tool", event)
            case "model.finished":
                self._model_finished(event)

    def close(self) -> None:
        for span in (*self._calls.values(), *self._turns.values()):
            span.end()

    def _turn_started(self, event: Event) -> None:
        agent = event.get("agent")
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": "hostd",
            "gen_ai.conversation.id": event["session_id"],
            "gen_ai.agent.name": agent,
            "gen_ai.request.model": event.get("model"),
            "hostd.turn.id": event["turn_id"],
            "hostd.runtime": event.get("runtime"),
        }
        name = f"invoke_agent {agent}" if agent else "invoke_agent"
        self._turns[event["session_id"]] = self._start(name, None, attributes, _when(event))

    def _turn_finished(self, event: Event) -> None:
        if span := self._turns.pop(event["session_id"], None):
            span.set_attributes(_usage(event))
            finish = "stop" if event["status"] == "completed" else "error"
            self._message(
                span, event, "gen_ai.output.messages", role="assistant", finish_reason=finish
            )
            self._end(span, "invoke_agent", event)

    def _tool_started(self, event: Event) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event["tool"],
            "gen_ai.tool.call.id": event["call_id"],
        }
        session_id = event["session_id"]
        span = self._start(f"execute_tool {event['tool']}", session_id, attributes, _when(event))
        self._content(span, event, "gen_ai.tool.call.arguments", event.get("arguments", {}))
        self._calls[session_id, event["call_id"]] = span

    def _model_finished(self, event: Event) -> None:
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": event["provider"],
            "gen_ai.request.model": event["model"],
            "hostd.provider": event["provider"],
        }
        failure = {"error.type": event["error_kind"]} if event["error_kind"] else {}
        self._duration.record(event["seconds"], labels | failure)
        for kind in ("input", "output") if event["usage"] else ():
            self._tokens.record(
                event["usage"][f"{kind}_tokens"], labels | {"gen_ai.token.type": kind}
            )
        ended = _when(event)
        span = self._start(
            f"chat {event['model']}",
            event["session_id"],
            labels | failure | _usage(event) | {"gen_ai.conversation.id": event["session_id"]},
            ended - int(event["seconds"] * 1e9),
            SpanKind.CLIENT,
        )
        span.set_status(StatusCode.ERROR if failure else StatusCode.UNSET)
        span.end(ended)

    def _start(
        self,
        name: str,
        within: str | None,
        attributes: dict[str, Any],
        start: int,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        turn = self._turns.get(within or "")
        parent = set_span_in_context(turn) if turn else Context()
        known = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(name, parent, kind, known, start_time=start)

    def _end(self, span: Span, operation: str, event: Event) -> None:
        status = event["status"]
        span.set_attribute("hostd.status", status)
        if status != "completed":
            span.set_attribute("error.type", event.get("error_kind") or status)
            span.set_status(StatusCode.ERROR)
        span.end(_when(event))
        self._outcomes.add(1, {"gen_ai.operation.name": operation, "hostd.status": status})

    def _content(self, span: Span, event: Event, name: str, value: object) -> None:
        if self._mask:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            span.set_attribute(name, _cut(self._mask(text, event["session_id"])))

    def _message(self, span: Span, event: Event, name: str, **fields: str) -> None:
        if self._mask:
            part = {"type": "text", "content": _cut(self._mask(event["text"], event["session_id"]))}
            span.set_attribute(name, json.dumps([fields | {"parts": [part]}], ensure_ascii=False))


def _cut(masked: str) -> str:
    """Shorten text that is already masked. Cutting first could leave the start of a secret."""
    return masked[:MAX_CONTENT].encode(errors="replace").decode()


def _usage(event: Event) -> dict[str, float]:
    usage = event.get("usage") or {}
    return {name: usage[field] for field, name in _USAGE.items() if usage.get(field) is not None}


def _when(event: Event) -> int:
    if "time" not in event:
        return time.time_ns()
    return int(datetime.fromisoformat(event["time"]).timestamp() * 1e9)

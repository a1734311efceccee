"""Builds a session's events. Each type is built here and nowhere else; `Session` writes them."""

# These checks would have every optional field named beside `**unlogged()`.
# mypy: no-extra-checks

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, TypeVar, cast

from runtime_bridge import Event, Image, Progress, Retrying, ToolStatus, Usage, protocol
from runtime_bridge.protocol import unlogged

from .destination import Destination
from .log import FORMAT

E = TypeVar("E", bound=Mapping[str, object])


def session_created(settings: Mapping[str, object]) -> protocol.SessionCreated:
    fields = {"type": "session.created", "format": FORMAT, **_present(**settings)}
    return cast("protocol.SessionCreated", fields)


def session_updated(changes: Mapping[str, object]) -> protocol.SessionUpdated:
    return cast("protocol.SessionUpdated", {"type": "session.updated", **changes})


def turn_started(
    turn_id: str,
    runtime: str,
    *,
    model: str | None = None,
    route: Destination | None = None,
    cwd: str | None = None,
    agent: str | None = None,
    title: str | None = None,
    date: str | None = None,
    gated: bool = False,
    output_schema: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> protocol.TurnStarted:
    event: protocol.TurnStarted = {
        "type": "turn.started",
        **unlogged(),
        "turn_id": turn_id,
        "runtime": runtime,
        "model": model,
        "route": cast("protocol.Route", asdict(route)) if route else None,
    }
    return _with(
        event,
        cwd=cwd,
        agent=agent,
        title=title,
        date=date,
        gated=gated or None,
        output_schema=output_schema,
        mode=mode,
    )


def turn_finished(
    turn_id: str,
    status: Literal["completed", "failed", "aborted"],
    *,
    error: str | None = None,
    error_kind: str | None = None,
    text: str = "",
    denied: Iterable[protocol.Denial] = (),
    usage: Usage | None = None,
    total_cost: float | None = None,
    window_used: int | None = None,
) -> protocol.TurnFinished:
    event: protocol.TurnFinished = {
        "type": "turn.finished",
        **unlogged(),
        "turn_id": turn_id,
        "status": status,
        "error": error,
        "error_kind": error_kind,
        "text": text,
        "denied": list(denied),
        "usage": cast("protocol.Usage", asdict(usage) if usage else {}),
    }
    return _with(event, total_cost=total_cost, window_used=window_used)


def message(turn_id: str | None, item: Event, call_id: str | None = None) -> protocol.Message:
    """`item` is an encoded surface message. `call_id` names the outside call that it reports."""
    fields = {"type": "message", **_present(turn_id=turn_id, call_id=call_id), **item}
    return cast("protocol.Message", fields)


def notice(turn_id: str | None, text: str) -> protocol.Notice:
    return cast("protocol.Notice", {"type": "notice", "text": text, **_present(turn_id=turn_id)})


def plan_updated(
    turn_id: str | None,
    plan: Iterable[protocol.PlanStep],
    explanation: str | None = None,
    call_id: str | None = None,
) -> protocol.PlanUpdated:
    event: protocol.PlanUpdated = {
        "type": "plan.updated",
        **unlogged(),
        "plan": list(plan),
        "explanation": explanation,
    }
    return _with(event, turn_id=turn_id, call_id=call_id)


def tool_started(
    turn_id: str | None, call: protocol.Call, *, observed: bool = False
) -> protocol.ToolStarted:
    event = cast("protocol.ToolStarted", {"type": "tool.started", **call})
    return _with(event, turn_id=turn_id, observed=observed or None)


def tool_finished(
    started: Mapping[str, Any],
    status: ToolStatus,
    output: str,
    *,
    error: str | None = None,
    details: Mapping[str, Any] | None = None,
    truncated: bool | None = None,
    images: Sequence[Image] = (),
) -> protocol.ToolFinished:
    """The end of the call that a `tool.started` event began."""
    event: protocol.ToolFinished = {
        "type": "tool.finished",
        **unlogged(),
        "call_id": started["call_id"],
        "tool": started.get("tool", ""),
        "status": status,
        "output": output,
    }
    return _with(
        event,
        turn_id=started.get("turn_id"),
        observed=started.get("observed"),
        error=error,
        details=details,
        truncated=truncated,
        images=[asdict(image) for image in images] or None,
    )


def approval_requested(
    turn_id: str | None, approval_id: str, question: Mapping[str, Any], expires: str | None
) -> protocol.ApprovalRequested:
    """`question` is a `protocol.Call`, with the reason for asking."""
    ids = _present(turn_id=turn_id, approval_id=approval_id, expires=expires)
    return cast("protocol.ApprovalRequested", {"type": "approval.requested", **ids, **question})


def approval_resolved(
    requested: Mapping[str, Any],
    decision: protocol.Decision | Literal["cancelled", "expired"],
    reason: str | None = None,
    by: str | None = None,
) -> protocol.ApprovalResolved:
    """The answer to an `approval.requested` event."""
    event: protocol.ApprovalResolved = {
        "type": "approval.resolved",
        **unlogged(),
        "approval_id": requested["approval_id"],
        "call_id": requested.get("call_id", ""),
        "decision": decision,
        "reason": reason,
        "by": by,
    }
    return _with(event, turn_id=requested.get("turn_id"))


def question_asked(
    turn_id: str | None, call_id: str, question_id: str, question: str, options: Iterable[str]
) -> protocol.QuestionAsked:
    event: protocol.QuestionAsked = {
        "type": "question.asked",
        **unlogged(),
        "question_id": question_id,
        "call_id": call_id,
        "question": question,
        "options": list(options),
    }
    return _with(event, turn_id=turn_id)


def question_answered(
    asked: Mapping[str, Any], answer: str | None, by: str | None
) -> protocol.QuestionAnswered:
    event: protocol.QuestionAnswered = {
        "type": "question.answered",
        **unlogged(),
        "question_id": asked["question_id"],
        "call_id": asked["call_id"],
        "answer": answer,
        "by": by,
    }
    return _with(event, turn_id=asked.get("turn_id"))


def git_noted(turn_id: str | None, cwd: str, branch: str, status: str | None) -> protocol.GitNoted:
    event: protocol.GitNoted = {
        "type": "git.noted",
        **unlogged(),
        "cwd": cwd,
        "branch": branch,
        "status": status,
    }
    return _with(event, turn_id=turn_id)


def surface_replaced(
    reason: str,
    replaces: Iterable[int],
    items: Iterable[Event],
    *,
    turns: list[str] | None = None,
    staged: list[int] | None = None,
    after: int | None = None,
    turn_id: str | None = None,
    call_id: str | None = None,
    usage: Usage | None = None,
) -> protocol.SurfaceReplaced:
    event: protocol.SurfaceReplaced = {
        "type": "surface.replaced",
        **unlogged(),
        "reason": reason,
        "replaces": list(replaces),
        "items": list(items),
    }
    event = _with(event, turns=turns, staged=staged, after=after, usage=usage and asdict(usage))
    return _with(event, turn_id=turn_id, call_id=call_id)


def surface_staged(items: list[Event]) -> protocol.SurfaceStaged:
    return {"type": "surface.staged", **unlogged(), "items": items}


def delta_header(
    kind: Literal["text.delta", "reasoning.delta", "tool.delta"],
    turn_id: str | None,
    call_id: str | None = None,
) -> Event:
    """A delta without its text, which `Session.stream` adds."""
    return {"type": kind, **_present(turn_id=turn_id, call_id=call_id)}


def progress(turn_id: str, report: Progress) -> protocol.Progress:
    return cast("protocol.Progress", {"type": "progress", "turn_id": turn_id, **asdict(report)})


def retrying(turn_id: str, report: Retrying) -> protocol.Retrying:
    fields = {"type": "model.retrying", "turn_id": turn_id, **asdict(report)}
    return cast("protocol.Retrying", fields)


def _with(event: E, **optional: object) -> E:
    """An event, plus those optional fields that are not None."""
    return cast("E", {**event, **_present(**optional)})


def _present(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}

"""A review: a turn that hands its work to a read-only sub-agent, and answers with the findings.

The reviewer sees none of the conversation. The conversation gets the findings, so that the next
turn can fix them.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from runtime_bridge import Event, HostError, Message, Progress, Text, protocol

from ..gate.sandboxing import Sandboxing
from ..policy import shell
from ..sessions.state import ApprovalMode, Settings
from ..sessions.store import SessionStore
from .git import ReadOnlyGit
from .review_target import Target
from .runner import TurnRequest, TurnRunner
from .turn import RunningTurn

GIT_TIMEOUT = 60.0


def _object(**properties: object) -> dict[str, Any]:
    """An object's schema, in the strict form that providers can enforce."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


_TEXT, _LINE = {"type": "string"}, {"type": "integer", "minimum": 1}
_PRIORITY = {"type": "integer", "enum": [0, 1, 2, 3]}
_FINDING = _object(
    path=_TEXT, line=_LINE, end_line=_LINE, priority=_PRIORITY, title=_TEXT, body=_TEXT
)
SCHEMA = _object(findings={"type": "array", "items": _FINDING}, summary=_TEXT)
"""The shape of `protocol.Review`."""


@dataclass(eq=False)
class Reviews:
    """Starts reviews."""

    _sessions: SessionStore
    _runner: TurnRunner
    _sandboxing: Sandboxing

    async def start(
        self,
        session_id: str,
        target: Target,
        variables: Mapping[str, str] | None = None,
        approvals: ApprovalMode | None = None,
        grace: float | None = None,
    ) -> RunningTurn:
        """Check the target, and start the turn. `grace` is as in `RunningTurn`."""
        session = await self._sessions.get(session_id)
        self._sessions.set_environment(session, variables)
        git = ReadOnlyGit(self._runner.call_environment(session, session.scope), self._sandboxing)
        with anyio.move_on_after(GIT_TIMEOUT) as waiting:
            briefing = await session.scope.call(target.briefing, git)
        if waiting.cancelled_caught:
            raise HostError(f"Git did not list the changes within {GIT_TIMEOUT:g} s.")
        request = TurnRequest(
            Message("user", (Text(target.request),)),
            approvals=approvals,
            output_schema=SCHEMA,
            grace=grace,
            hand_over=False,
            reviewer=partial(self._delegate, briefing),
        )
        turn = await self._runner.start(session_id, request)
        assert isinstance(turn, RunningTurn)
        return turn

    async def _delegate(self, briefing: str, turn: RunningTurn) -> None:
        handle, own = turn.handle, turn.env.session.state.settings
        settings = Settings(
            own.cwd, own.agent, handle.runtime, own.model, parent=handle.session_id, mode="review"
        )
        reviewer = self._sessions.create(settings)
        handle.bridge.defer(partial(self._sessions.close, reviewer.id))

        def show(event: Event) -> None:
            if event["type"] == "tool.started" and not handle.bridge.closed:
                doing = shell.spelled(event.get("command") or event["tool"])
                handle.emit(Progress(f"Reviewing: {doing[:200]}", 0, None))

        await handle.bridge.subscribe("session.subscribe", {"session_id": reviewer.id}, show)
        request = TurnRequest(Message("user", (Text(briefing),)), output_schema=SCHEMA, grace=0)
        reviewing = await self._runner.start(reviewer.id, request)
        assert isinstance(reviewing, RunningTurn)
        handle.bridge.spawn(_pass_on_steering, turn, reviewing)
        try:
            result = await reviewing.attend()
        finally:
            handle.usage += reviewing.handle.usage
            turn.env.denials.extend(reviewing.env.denials)
        if result["status"] != "completed":
            problem = result["error"] or "The reviewer was cancelled."
            if result["error_kind"] == "invalid_output":  # it may still be worth reading
                handle.emit(Message("assistant", (Text(result["text"]),)))
                problem = "The reviewer's answer is not a list of findings. Try another model."
            raise HostError(problem, kind=result["error_kind"])
        review: protocol.Review = result["output"]
        review["findings"].sort(key=lambda each: (each["priority"], each["path"], each["line"]))
        for finding in review["findings"]:
            finding["path"] = finding["path"].removeprefix(f"{turn.env.context.project}/")
            finding["end_line"] = max(finding["line"], finding["end_line"])
        assert turn.typed
        turn.typed.value = review
        handle.emit(Message("assistant", (Text(as_markdown(review)),)))


async def _pass_on_steering(turn: RunningTurn, reviewing: RunningTurn) -> None:
    with suppress(HostError):  # the reviewer has finished
        while True:
            await turn.handle.wait_for_steering()
            for message in turn.handle.take_steering():
                reviewing.steer(message)


def as_markdown(review: protocol.Review) -> str:
    """A review as people and the model read it."""
    blocks = []
    for each in review["findings"]:
        span = f"-{each['end_line']}" if each["end_line"] > each["line"] else ""
        place = f"`{each['path']}:{each['line']}{span}`"
        blocks += [f"**[P{each['priority']}] {each['title'].strip()}** {place}", each["body"]]
    return "\n\n".join([*(blocks or ["No findings."]), review["summary"]]).strip()

"""The questions that tools put to a person. Any client may answer, and the first answer counts."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, cast

import anyio
from pydantic import Field

from runtime_bridge import Caller, Event, InvalidArguments, NotFound, protocol

from ..sessions import events
from .call_environment import CallEnvironment

MAX_TEXT = 20_000
MAX_OPTIONS = 100
TIMEOUT = 3_600.0
"""Seconds that a question waits, unless the policy sets a time for approvals."""


@dataclass(frozen=True, slots=True)
class _Open:
    asked: Event
    lineage: tuple[str, ...]
    answer: asyncio.Future[tuple[str | None, str]]


class QuestionQueue:
    """Holds the open questions of all sessions, announces them, and takes their answers."""

    def __init__(self) -> None:
        self._open: dict[str, _Open] = {}
        self._subscribers: dict[Caller, str | None] = {}

    async def ask(
        self,
        env: CallEnvironment,
        call_id: str,
        text: str,
        options: Sequence[str],
        timeout: float | None,
    ) -> str | None:
        """Return a person's answer, or None if nobody is there, or none was given in time."""
        if len(options) > MAX_OPTIONS or len(text) + sum(map(len, options)) > MAX_TEXT:
            raise InvalidArguments(
                f"A question may have {MAX_OPTIONS} options and {MAX_TEXT:,} characters in all."
            )
        if not self._is_attended(env):
            return None
        async with env.asking:
            question_id, lineage = secrets.token_hex(6), env.context.lineage
            event = events.question_asked(env.turn_id, call_id, question_id, text, options)
            asked = self._announce(env, env.session.record(event))
            waiting = self._open[question_id] = _Open(asked, lineage, asyncio.Future())
            answer = by = None
            try:
                with anyio.move_on_after(timeout or TIMEOUT):
                    answer, by = await waiting.answer
                return answer
            finally:
                del self._open[question_id]
                answered = events.question_answered(asked, answer, by)
                env.session.record_eventually([answered])
                self._announce(env, env.session.masked(answered))

    def subscribe(self, caller: Caller, session_id: str | None) -> protocol.Questions:
        """The open questions of a session and its sub-agents; then each as a `question.event`.

        This replaces the caller's earlier subscription. Null only ends that.
        """
        if caller not in self._subscribers:
            subscription = caller.bridge.child("subscription:questions")
            subscription.defer(lambda: self._subscribers.pop(caller))
        self._subscribers[caller] = session_id
        waiting = (each for each in self._open.values() if not each.answer.done())
        asked = [each.asked for each in waiting if session_id in each.lineage]
        return {"questions": cast("list[protocol.QuestionAsked]", asked)}

    def respond(
        self,
        caller: Caller,
        question_id: str,
        answer: Annotated[str, Field(max_length=MAX_TEXT)] | None,
    ) -> protocol.Empty:
        """Answer a question, with one of its options or any other text. Null declines."""
        waiting = self._open.get(question_id)
        if waiting is None or waiting.answer.done():
            raise NotFound(
                f"The question {question_id} is not open: it was answered, or its call ended."
            )
        waiting.answer.set_result((answer, caller.name))
        return {}

    def _is_attended(self, env: CallEnvironment) -> bool:
        """Whether an answer can be expected. Jobs and sub-agents need a client that says so."""
        if env.approvals == "deny" or env.scope.closing:
            return False
        if not set(env.context.lineage).isdisjoint(self._subscribers.values()):
            return True
        settings = env.session.state.settings
        expects_to_be_asked = env.session.subscriptions or env.context.approval_policy != "never"
        return bool(expects_to_be_asked) and not (settings.origin or settings.parent)

    def _announce(self, env: CallEnvironment, event: Event) -> Event:
        event = event | {"session_id": env.session.id}
        for subscriber, session_id in self._subscribers.items():
            if session_id in env.context.lineage:
                subscriber.notify("question.event", event)
        return event

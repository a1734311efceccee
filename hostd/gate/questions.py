"""The questions that tools put to a person. Any client may answer, and the first answer counts."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, cast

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
        self._adopted: dict[str, _Open] = {}
        """By session id, a question from before a restart whose call has not asked again yet."""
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
        timeout = timeout or TIMEOUT
        event = events.question_asked(env.turn_id, call_id, secrets.token_hex(6), text, options)
        if not (env.session.id in self._adopted or self._is_attended(env)):
            return None
        async with env.asking:
            if waiting := self._take_adopted(env, event):
                waited = datetime.now(UTC) - datetime.fromisoformat(waiting.asked["time"])
                timeout -= waited.total_seconds()
            else:
                waiting = self._add(env, self._announce(env, env.session.record(event)))
            answer = by = None
            try:
                with anyio.move_on_after(timeout):
                    answer, by = await waiting.answer
                return answer
            finally:
                self._end(env, waiting, answer, by)

    def adopt(self, env: CallEnvironment) -> None:
        """Take answers to the question that a resumed turn was waiting for, under its old id."""
        for asked in env.session.state.open_questions.values():
            self._adopted[env.session.id] = self._add(env, asked | {"session_id": env.session.id})
            env.scope.defer(lambda: self.withdraw_adopted(env))

    def withdraw_adopted(self, env: CallEnvironment) -> None:
        """End a turn's adopted question, unless its call has asked it again."""
        if waiting := self._adopted.pop(env.session.id, None):
            self._end(env, waiting, None, None)

    def waiting_calls(self) -> set[tuple[str, str]]:
        """The session id and call id of each call that waits for an answer."""
        waiting = (each.asked for each in self._open.values() if not each.answer.done())
        return {(asked["session_id"], asked["call_id"]) for asked in waiting}

    def list_questions(self) -> protocol.OpenQuestions:
        """The questions that wait, in all sessions."""
        waiting = (each for each in self._open.values() if not each.answer.done())
        asked = [each.asked | {"lineage": list(each.lineage)} for each in waiting]
        return {"questions": cast("list[protocol.OpenQuestion]", asked)}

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

    def _add(self, env: CallEnvironment, asked: Event) -> _Open:
        waiting = _Open(asked, env.context.lineage, asyncio.Future())
        self._open[asked["question_id"]] = waiting
        return waiting

    def _take_adopted(self, env: CallEnvironment, event: Mapping[str, Any]) -> _Open | None:
        """The adopted question, if it is this one. An answer fits nothing else."""
        if adopted := self._adopted.get(env.session.id):
            shown = env.session.masked(event)
            if all(adopted.asked[key] == shown[key] for key in ("call_id", "question", "options")):
                return self._adopted.pop(env.session.id)
            self.withdraw_adopted(env)
        return None

    def _end(
        self, env: CallEnvironment, waiting: _Open, answer: str | None, by: str | None
    ) -> None:
        del self._open[waiting.asked["question_id"]]
        if not env.suspended.is_set():
            answered = events.question_answered(waiting.asked, answer, by)
            env.session.record_eventually([answered])
            self._announce(env, env.session.masked(answered))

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

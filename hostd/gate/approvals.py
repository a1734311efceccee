"""The approvals that wait for a person. Any client may answer, and the first answer counts."""

import asyncio
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, cast

import anyio
from pydantic import Field

from runtime_bridge import Caller, Event, NotFound, protocol

from ..audit.trail import AuditTrail
from ..sessions import events
from .call_environment import CallEnvironment

ALLOWING = ("allow", "allow_session", "allow_always")


class ApprovalQueue:
    """Holds the open approvals of all sessions, announces them, and takes their answers."""

    def __init__(self, audit: AuditTrail) -> None:
        self._audit = audit
        self._pending: dict[str, tuple[Event, asyncio.Future[protocol.ApprovalResolved]]] = {}
        self._adopted: dict[str, Event] = {}
        """By session id, an approval from before a restart whose call has not asked again yet."""
        self._subscribers: dict[Caller, None] = {}

    async def ask(
        self, env: CallEnvironment | None, question: Mapping[str, Any], timeout: float | None
    ) -> protocol.ApprovalResolved:
        """Wait for an answer. Without `env` the question is the Host's own, and is not logged."""
        approval_id, expires = secrets.token_hex(6), None
        if timeout:
            expires = f"{datetime.now(UTC) + timedelta(seconds=timeout):%Y-%m-%dT%H:%M:%SZ}"
        event = events.approval_requested(
            env.turn_id if env else None, approval_id, question, expires
        )
        if env and (requested := self._take_adopted(env, event)):
            approval_id, timeout = requested["approval_id"], _seconds_left(requested)
        else:
            requested = env.session.record(event) if env else dict(event)
            self._pending[approval_id] = self._announce(env, requested), asyncio.Future()
        answered = self._pending[approval_id][1]
        resolved = events.approval_resolved(requested, "cancelled")
        try:
            with anyio.move_on_after(timeout):
                return (resolved := await answered)
            return (resolved := events.approval_resolved(requested, "expired"))
        finally:
            del self._pending[approval_id]
            if not (env and env.suspended.is_set()):
                self._resolve(env, requested, dict(resolved))

    def adopt(self, env: CallEnvironment) -> None:
        """Take answers to the approval that a resumed turn was waiting for, under its old id."""
        for approval_id, requested in env.session.state.open_approvals.items():
            self._adopted[env.session.id] = requested
            self._pending[approval_id] = _as_listed(env, requested), asyncio.Future()
            env.scope.defer(lambda: self.withdraw_adopted(env))

    def withdraw_adopted(self, env: CallEnvironment) -> None:
        """Cancel a turn's adopted approval, unless its call has asked for it again."""
        if requested := self._adopted.pop(env.session.id, None):
            del self._pending[requested["approval_id"]]
            if not env.suspended.is_set():
                cancelled = events.approval_resolved(requested, "cancelled")
                self._resolve(env, requested, dict(cancelled))

    def waiting_calls(self) -> set[tuple[str, str]]:
        """The session id and call id of each call that waits for an answer."""
        waiting = (event for event, answered in self._pending.values() if not answered.done())
        return {(event["session_id"], event.get("call_id", "")) for event in waiting}

    def is_followed(self, env: CallEnvironment) -> bool:
        """Whether any client would learn of a question from this session."""
        root = env.ancestors[0] if env.ancestors else env.session
        return bool(self._subscribers or root.subscriptions)

    def list_pending(self) -> protocol.Approvals:
        """The approvals that wait for an answer, of all sessions, oldest first."""
        waiting = [event for event, answered in self._pending.values() if not answered.done()]
        return {"approvals": cast("list[protocol.ApprovalRequested]", waiting)}

    def subscribe(self, caller: Caller) -> protocol.Approvals:
        """As approval.list; then each request and resolution comes as an `approval.event`."""
        if caller not in self._subscribers:
            subscription = caller.bridge.child("subscription:approvals")
            subscription.defer(lambda: self._subscribers.pop(caller))
            self._subscribers[caller] = None
        return self.list_pending()

    def respond(
        self,
        caller: Caller,
        approval_id: str,
        decision: protocol.Decision,
        reason: Annotated[str, Field(max_length=10_000)] | None = None,
        on_behalf_of: Annotated[str, Field(max_length=500)] | None = None,
    ) -> protocol.Empty:
        """Answer an approval. The `reason` for a denial is passed on to the model.

        A caller that relays another's answer names them, and the audit record has both.
        """
        requested, answered = self._pending.get(approval_id, ({}, None))
        if answered is None or answered.done():
            raise NotFound(
                f"The approval {approval_id} is not open: it was answered, or its turn ended."
            )
        by = f"{on_behalf_of} via {caller.name}" if on_behalf_of else caller.name
        answered.set_result(events.approval_resolved(requested, decision, reason, by))
        return {}

    def _take_adopted(self, env: CallEnvironment, event: Mapping[str, Any]) -> Event | None:
        """The adopted approval, if it shows what this one would. An answer fits nothing else."""
        adopted = self._adopted.get(env.session.id)
        if not adopted or adopted["call_id"] != event.get("call_id"):
            return None
        if _question_of(adopted) == _question_of(env.session.masked(event)):
            return self._adopted.pop(env.session.id)
        self.withdraw_adopted(env)
        return None

    def _resolve(self, env: CallEnvironment | None, requested: Event, resolved: Event) -> None:
        asked = ("approval_id", "call_id", "tool", "command", "host", "request", "note", "saves")
        record = {name: requested.get(name) for name in asked}
        record |= {name: resolved[name] for name in ("decision", "reason", "by")}
        self._audit.note("approval", (env.identity if env else {}) | record)
        if env:
            resolved = env.session.masked(resolved)
            if resolved["approval_id"] in env.session.state.open_approvals:
                env.session.record_eventually([resolved])
        self._announce(env, resolved)

    def _announce(self, env: CallEnvironment | None, event: Event) -> Event:
        event = _as_listed(env, event)
        if env and env.ancestors:  # whoever watches the parent is the one who can answer
            unlogged = {name: value for name, value in event.items() if name != "seq"}
            for ancestor in env.ancestors:
                turn = {"turn_id": turn_id} if (turn_id := ancestor.state.open_turn) else {}
                ancestor.live(unlogged | turn | {"child": env.session.id})
        for subscriber in self._subscribers:
            subscriber.notify("approval.event", event)
        return event


def _as_listed(env: CallEnvironment | None, event: Event) -> Event:
    parent = {"parent": env.context.lineage[0]} if env and env.ancestors else {}
    return event | {"session_id": env.session.id if env else None} | parent


def _question_of(requested: Event) -> Event:
    own = ("seq", "time", "approval_id", "expires")
    return {name: value for name, value in requested.items() if name not in own}


def _seconds_left(requested: Event) -> float | None:
    if not (expires := requested.get("expires")):
        return None
    return (datetime.fromisoformat(expires) - datetime.now(UTC)).total_seconds()

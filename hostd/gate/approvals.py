"""Questions that wait for a person, of all sessions. Any client may answer; the first one wins."""

import asyncio
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import anyio
from pydantic import Field

from runtime_bridge import Caller, Event, NotFound, RuntimeBridge

from ..audit.trail import AuditTrail
from .call_environment import Terms

Choice = Literal["allow", "allow_session", "allow_always", "deny"]


@dataclass(frozen=True, slots=True)
class Answer:
    decision: Choice | Literal["cancelled", "expired"]
    reason: str | None = None
    by: str | None = None

    @property
    def allows(self) -> bool:
        return self.decision.startswith("allow")


class Approvals:
    def __init__(self, bridge: RuntimeBridge, audit: AuditTrail) -> None:
        self._audit = audit
        self._pending: dict[str, tuple[Event, asyncio.Future[Answer]]] = {}
        self._subscribers: dict[Caller, None] = {}
        bridge.add_method("approval.list", self.list_pending)
        bridge.add_method("approval.subscribe", self.subscribe)
        bridge.add_method("approval.respond", self.respond)

    async def ask(self, terms: Terms | None, question: Event, timeout: float | None) -> Answer:
        """Without `terms` it is the Host's own question, and no session's."""
        ids = {"approval_id": secrets.token_hex(6), "call_id": question["call_id"]}
        requested = {"type": "approval.requested", **ids, **question}
        if timeout:
            expires = datetime.now(UTC) + timedelta(seconds=timeout)
            requested["expires"] = expires.strftime("%Y-%m-%dT%H:%M:%SZ")
        if terms:
            requested = terms.record(requested.pop("type"), **requested)
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._pending[ids["approval_id"]] = self._announce(terms, requested), answered
        answer = Answer("cancelled")
        try:
            with anyio.move_on_after(timeout):
                return (answer := await answered)
            return (answer := Answer("expired"))
        finally:
            del self._pending[ids["approval_id"]]
            self._resolve(terms, requested, answer)

    def list_pending(self) -> dict[str, list[Event]]:
        """The approvals that wait for an answer, of all sessions, oldest first."""
        return {
            "approvals": [event for event, answer in self._pending.values() if not answer.done()]
        }

    def subscribe(self, caller: Caller) -> dict[str, list[Event]]:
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
        decision: Choice,
        reason: Annotated[str, Field(max_length=10_000)] | None = None,
    ) -> dict[str, Any]:
        """Answer an approval. The `reason` for a denial is passed on to the model."""
        _, answer = self._pending.get(approval_id, (None, None))
        if answer is None or answer.done():
            raise NotFound(f"No approval {approval_id} waits: it was answered, or its turn ended.")
        answer.set_result(Answer(decision, reason, caller.name))
        return {}

    def _resolve(self, terms: Terms | None, requested: Event, answer: Answer) -> None:
        ids = {name: requested[name] for name in ("approval_id", "call_id")}
        outcome = {"decision": answer.decision, "reason": answer.reason, "by": answer.by}
        asked = {name: requested.get(name) for name in ("tool", "command", "host", "note", "saves")}
        self._audit.note("approval", (terms.identity if terms else {}) | ids | asked | outcome)
        resolved = {"type": "approval.resolved", **ids, **outcome}
        if terms:
            resolved = terms.session.masked(terms.event("approval.resolved") | resolved)
            if ids["approval_id"] in terms.session.state.open_approvals:
                terms.session.record_eventually([resolved])
        self._announce(terms, resolved)

    def _announce(self, terms: Terms | None, event: Event) -> Event:
        event = event | {"session_id": terms.session.id if terms else None}
        if terms and terms.ancestors:  # whoever watches the parent is the one who can answer
            event["parent"] = terms.standing.lineage[0]
            unlogged = {name: value for name, value in event.items() if name != "seq"}
            for ancestor in terms.ancestors:
                turn = {"turn_id": ancestor.turn.id} if ancestor.turn else {}
                ancestor.live(unlogged | turn | {"child": terms.session.id})
        for subscriber in self._subscribers:
            subscriber.notify("approval.event", event)
        return event

"""Questions that wait for a person, of all sessions. Any client may answer; the first one wins."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from runtime_bridge import Action, Caller, Event, NotFound, RuntimeBridge
from runtime_bridge.kernel import Scope

from .terms import Terms

Choice = Literal["allow", "allow_session", "allow_always", "deny"]


@dataclass(frozen=True, slots=True)
class Answer:
    decision: Choice
    reason: str | None
    by: str


def shown(action: Action) -> Event:
    """What people see of an action."""
    effects = action.effects
    optional = {
        "command": effects.command,
        "cwd": effects.cwd and str(effects.cwd),
        "diff": effects.diff,
        "justification": effects.justification,
        "note": effects.note,
    }
    fields = {"call_id": action.call_id, "tool": action.tool, "arguments": action.arguments}
    return fields | {name: value for name, value in optional.items() if value}


class Approvals:
    def __init__(self, scope: Scope) -> None:
        self._pending: dict[str, tuple[Event, asyncio.Future[Answer]]] = {}
        self._subscribers: dict[Caller, None] = {}
        bridge = RuntimeBridge(scope)
        bridge.add_method("approval.list", self.list_pending)
        bridge.add_method("approval.subscribe", self.subscribe)
        bridge.add_method("approval.respond", self.respond)

    async def ask(self, terms: Terms, action: Action, reason: str) -> Answer:
        approval_id = secrets.token_hex(6)
        session = {"session_id": action.session_id}
        requested = terms.record(
            "approval.requested", approval_id=approval_id, reason=reason, **shown(action)
        )
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._pending[approval_id] = requested | session, answered
        self._announce(requested | session)
        outcome: dict[str, Any] = {"decision": "cancelled"}
        try:
            answer = await answered
            outcome = {"decision": answer.decision, "reason": answer.reason, "by": answer.by}
            return answer
        finally:
            del self._pending[approval_id]
            resolved = terms.event(
                "approval.resolved", approval_id=approval_id, call_id=action.call_id, **outcome
            )
            terms.session.record_eventually([resolved])
            self._announce(resolved | session)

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

    def _announce(self, event: Event) -> None:
        for subscriber in self._subscribers:
            subscriber.notify("approval.event", event)

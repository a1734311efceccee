"""The RPC methods of plans and reviews."""

from dataclasses import dataclass

from runtime_bridge import Conflict, Message, Text, protocol

from ...config.schema import Environment
from ...sessions.state import ApprovalMode
from ...sessions.store import SessionStore
from ...turns.review import Reviews
from ...turns.review_target import Target
from ...turns.runner import TurnRequest, TurnRunner
from ...turns.turn import RunningTurn
from .params import Instructions, Name

_ACCEPTED = "I accept the plan. Carry it out."


@dataclass(eq=False)
class ModeMethods:
    """Handles `plan.accept` and `review.*`."""

    _sessions: SessionStore
    _runner: TurnRunner
    _reviews: Reviews

    async def accept_plan(
        self,
        session_id: str,
        turn_id: Name | None = None,
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
    ) -> protocol.TurnRef:
        """Leave plan mode, and start a turn on the plan. With `turn_id`, only on that turn's."""
        session = await self._sessions.get(session_id)
        if not (planned := session.state.planned) or turn_id not in (None, planned):
            raise Conflict("No such plan waits for an answer. To leave plan mode, use /plan off.")
        self._sessions.update(session, {"mode": None})
        try:
            request = TurnRequest(Message("user", (Text(_ACCEPTED),)), None, env, approvals)
            turn = await self._runner.start(session_id, request)
        except BaseException:
            self._sessions.update(session, {"mode": "plan"})
            raise
        assert isinstance(turn, RunningTurn)
        return {"turn_id": turn.id}

    async def start_review(
        self,
        session_id: str,
        uncommitted: bool = False,
        base: Name | None = None,
        commit: Name | None = None,
        instructions: Instructions = "",
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
    ) -> protocol.TurnRef:
        """Start a turn in which a read-only reviewer, with a context of its own, finds faults.

        It takes the uncommitted changes, those since the branch left `base`, or one `commit`.
        """
        target = Target(base, commit, instructions.strip(), uncommitted)
        return {"turn_id": (await self._reviews.start(session_id, target, env, approvals)).id}

    async def run_review(
        self,
        session_id: str,
        uncommitted: bool = False,
        base: Name | None = None,
        commit: Name | None = None,
        instructions: Instructions = "",
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
    ) -> protocol.ReviewResult:
        """As review.start, but answer at its end. It is aborted if the caller goes away."""
        target = Target(base, commit, instructions.strip(), uncommitted)
        turn = await self._reviews.start(session_id, target, env, approvals, grace=0)
        result = await turn.attend()
        return {**result, "review": result["output"]}

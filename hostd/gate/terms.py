"""The terms under which a turn's calls, or one call outside a turn, pass the gate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtime_bridge import Action, ApprovalPolicy, Effects, Event, Limits
from runtime_bridge.kernel import Scope

if TYPE_CHECKING:
    from ..agents.preset import Preset
    from ..sessions.session import Session
    from ..sessions.state import Approvals

OUTPUT_LIMIT = 30_000
COMPACT_OUTPUT_LIMIT = 2_000


@dataclass(slots=True)
class Terms:
    session: Session
    scope: Scope
    """Each call runs in a child of this one."""
    turn_id: str | None
    agent: Preset | None
    cwd: Path
    env: Mapping[str, str]
    """For commands, so without provider keys."""
    limits: Limits
    approval_policy: ApprovalPolicy
    approvals: Approvals
    output_limit: int = OUTPUT_LIMIT
    denied: list[Event] = field(default_factory=list)

    def action(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Action:
        agent = self.agent.name if self.agent else None
        return Action(self.session.id, call_id, tool, arguments, effects, self.turn_id, agent)

    def event(self, event_type: str, **fields: object) -> Event:
        turn = {"turn_id": self.turn_id} if self.turn_id else {}
        return {"type": event_type, **turn, **fields}

    def record(self, event_type: str, **fields: object) -> Event:
        return self.session.record(self.event(event_type, **fields))

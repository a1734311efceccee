"""The terms under which a turn's calls, or one call outside a turn, pass the gate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtime_bridge import Action, ApprovalPolicy, Effects, Event, Limits
from runtime_bridge.kernel import Scope

from ..sessions.masking import Mask
from ..sessions.state import CANCELLED_EARLY, INTERRUPTED

if TYPE_CHECKING:
    from ..config.preset import Preset
    from ..sessions.session import Session
    from ..sessions.state import Approvals
    from .budgets import Meter

OUTPUT_LIMIT = 30_000
COMPACT_OUTPUT_LIMIT = 2_000


@dataclass(frozen=True, slots=True)
class Standing:
    """All that rules need to know of who acts, and where."""

    cwd: Path
    """Of the session at the top."""
    project: Path
    limits: Limits
    approval_policy: ApprovalPolicy
    env: Mapping[str, str]
    """For commands, so without provider keys."""
    agents: tuple[Preset | None, ...] = ()
    """Of each session in `lineage`."""
    lineage: tuple[str, ...] = ()
    """A session, then its sub-agent's, and so on down to the one that acts."""


@dataclass(slots=True)
class Terms:
    session: Session
    scope: Scope
    """Each call runs in a child of this one."""
    turn_id: str | None
    cwd: Path
    standing: Standing
    approvals: Approvals
    ancestors: tuple[Session, ...] = ()
    """Those that are open, the nearest last."""
    meter: Meter | None = None
    output_limit: int = OUTPUT_LIMIT
    denied: list[Event] = field(default_factory=list)
    passed: set[str] = field(default_factory=set)
    """The calls that have reached their tool."""

    @property
    def mask(self) -> Mask:
        """For what is not an event, and for text that is about to be cut."""
        return self.session.mask()

    @property
    def agent(self) -> Preset | None:
        return self.standing.agents[-1]

    @property
    def env(self) -> Mapping[str, str]:
        return self.standing.env

    @property
    def limits(self) -> Limits:
        return self.standing.limits

    @property
    def approval_policy(self) -> ApprovalPolicy:
        return self.standing.approval_policy

    @property
    def identity(self) -> Event:
        """Who acts, as the audit record says it."""
        agent = self.agent.name if self.agent else None
        return {"session_id": self.session.id, "turn_id": self.turn_id, "agent": agent}

    def may_use(self, tool: str) -> bool:
        return all(agent.may_use(tool) for agent in self.standing.agents if agent)

    def interruption(self, call_id: str) -> str:
        """What a call that is cancelled now has to say."""
        return INTERRUPTED if call_id in self.passed else CANCELLED_EARLY

    def action(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Action:
        agent = self.agent.name if self.agent else None
        return Action(
            session_id=self.session.id,
            call_id=call_id,
            tool=tool,
            arguments=arguments,
            effects=effects,
            turn_id=self.turn_id,
            agent=agent,
        )

    def shown(self, action: Action) -> Event:
        """What people see of an action."""
        effects = action.effects
        optional = {
            "command": effects.command,
            "cwd": effects.cwd and str(effects.cwd),
            "diff": effects.diff,
            "justification": effects.justification,
            "note": effects.note,
        }
        fields = {"arguments": action.arguments} | {k: v for k, v in optional.items() if v}
        return {"call_id": action.call_id, "tool": action.tool} | fields

    def event(self, event_type: str, **fields: object) -> Event:
        turn = {"turn_id": self.turn_id} if self.turn_id else {}
        return {"type": event_type, **turn, **fields}

    def record(self, event_type: str, **fields: object) -> Event:
        return self.session.record(self.event(event_type, **fields))

    def stream(self, call_id: str, text: str) -> None:
        """Show a piece of a call's output to those who watch, with secrets masked."""
        self.session.stream(self.event("tool.delta", call_id=call_id), text)

"""What the calls of one turn have in common: who acts, where, and within which limits."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from runtime_bridge import Action, ApprovalPolicy, Effects, Event, Limits, protocol
from runtime_bridge.kernel import Registry, Scope

from ..config.preset import Preset
from ..config.schema import Config
from ..hooks import HookResult, call_hooks
from ..policy.verdicts import PolicyVerdict
from ..sessions.masking import Mask
from ..sessions.session import Session
from ..sessions.state import ApprovalMode, Mode

OUTPUT_LIMIT = 30_000


@dataclass(frozen=True, slots=True)
class PolicyContext:
    """What the rules need to know about who acts, and where. It needs no open session."""

    cwd: Path
    """The working folder of the root session."""
    project: Path
    limits: Limits
    approval_policy: ApprovalPolicy
    env: Mapping[str, str]
    """The variables for commands, without provider keys."""
    config: Config
    """With the overrides of the root session only, so that a sub-agent's widen no limit."""
    agents: tuple[Preset | None, ...] = ()
    """The agent of each session in `lineage`."""
    lineage: tuple[str, ...] = ()
    """Session ids, from the root session through its sub-agents to the one that acts."""
    mode: Mode | None = None
    """If set, the sandbox is read-only, and neither a rule nor an approval lifts that."""

    def unasked(self, verdict: PolicyVerdict) -> PolicyVerdict | None:
        """The denial that an `ask` becomes, if the settings let nobody be asked."""
        if verdict.asks and self.approval_policy == "never":
            cause = "The approval policy is never"
        elif verdict.asks and not self.config.allow_approvals:
            cause = "config.toml has allow_approvals = false"
        else:
            return None
        return PolicyVerdict("deny", f"{verdict.reason} {cause}, so nobody is asked.", verdict.rule)


@dataclass(frozen=True, slots=True)
class CallEnvironment:
    """The fixed surroundings of a turn's calls, or of one call outside a turn.

    Calls that run side by side share it. Whatever changes during a call belongs in `Call`.
    """

    session: Session
    scope: Scope
    """Each call runs in a child of this scope."""
    turn_id: str | None
    cwd: Path
    context: PolicyContext
    config: Config
    """With this session's overrides. For limits, use that of `context`."""
    approvals: ApprovalMode
    ancestors: tuple[Session, ...] = ()
    """The open sessions above this one, the nearest last."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The client's environment, with all its secrets. It is not for commands."""
    runtime: str | None = None
    """The name of the turn's runtime."""
    output_limit: int = OUTPUT_LIMIT
    denials: list[protocol.Denial] = field(default_factory=list)
    """What was refused, for the turn's result. The gate only appends to it."""
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a question is open, so that calls that run side by side ask one at a time."""
    suspended: asyncio.Event = field(default_factory=asyncio.Event)
    """Set if the turn goes on in the next process, so that closing it here must log no end."""

    @property
    def mask(self) -> Mask:
        """The session's mask, for text that is not an event or is about to be cut."""
        return self.session.mask()

    @property
    def agent(self) -> Preset | None:
        return self.context.agents[-1]

    @property
    def limits(self) -> Limits:
        return self.context.limits

    @property
    def identity(self) -> Event:
        """The fields of an audit record that say who acts."""
        agent = self.agent.name if self.agent else None
        return {"session_id": self.session.id, "turn_id": self.turn_id, "agent": agent}

    async def call_hooks(
        self, registry: Registry, name: str, /, **arguments: object
    ) -> list[HookResult]:
        """Run a hook for this session."""
        return await call_hooks(registry, name, self.mask, self.context.lineage, **arguments)

    def may_use(self, tool: str, *, discovery: bool = False) -> bool:
        """Whether this session's agent and every agent above it may use a tool."""
        agents = filter(None, self.context.agents)
        return all(agent.may_use(tool, discovery=discovery) for agent in agents)

    def action(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Action:
        return Action(
            call_id=call_id, tool=tool, arguments=arguments, effects=effects, **self.identity
        )

    def note_denial(self, call: Mapping[str, Any], reason: str, *, unattended: bool) -> None:
        """Add a refused call, as `shown` gives it, to the turn's result."""
        denial = {**call, "reason": reason} | ({"unattended": True} if unattended else {})
        denial.pop("diff", None)
        self.denials.append(cast("protocol.Denial", denial))


def shown(action: Action) -> protocol.Call:
    """An action as people see it, in events and approvals."""
    effects = action.effects
    optional = {
        "command": effects.command,
        "cwd": effects.cwd and str(effects.cwd),
        "diff": effects.diff,
        "justification": effects.justification,
        "note": effects.note,
    }
    call = {"call_id": action.call_id, "tool": action.tool, "arguments": action.arguments}
    return cast("protocol.Call", call | {name: value for name, value in optional.items() if value})

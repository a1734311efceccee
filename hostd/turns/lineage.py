"""Finds the sessions above a sub-agent's, and keeps its settings no looser than theirs."""

from contextlib import suppress
from dataclasses import replace
from typing import get_args

from runtime_bridge import HostError, NotFound, SandboxMode

from ..sessions.log import parse_event
from ..sessions.state import DAMAGE, Settings, State
from ..sessions.store import SessionStore

MAX_DEPTH = 16


def ancestors(sessions: SessionStore, own: Settings) -> list[tuple[str, Settings]]:
    """The id and own settings of each session above this one, the topmost first."""
    found: list[tuple[str, Settings]] = []
    while parent := own.parent:
        if len(found) == MAX_DEPTH:
            raise HostError(f"Sub-agents may nest {MAX_DEPTH} deep.", kind="invalid_params")
        own = state_of(sessions, parent).settings
        found.insert(0, (parent, own))
    return found


def within(parent: Settings, child: Settings) -> Settings:
    """The child's settings, held to the parent's. What it leaves open, it inherits."""
    modes = {parent.sandbox_mode, child.sandbox_mode}
    policies = {parent.approval_policy, child.approval_policy}
    # `never` is looser in one way and stricter in another, so mixed with one that asks, it
    # leaves the questions standing and has nobody to answer them.
    policy = next(each for each in ("untrusted", "on-request", "never") if each in policies)
    unattended = "never" in policies - {policy} or "deny" in (parent.approvals, child.approvals)
    return replace(
        child,
        sandbox_mode=next(mode for mode in get_args(SandboxMode) if mode in modes),
        approval_policy=policy,
        mode=child.mode or parent.mode,
        approvals="deny" if unattended else "wait",
    )


def state_of(sessions: SessionStore, session_id: str) -> State:
    """An ancestor's state. Of one that is not open, only the settings and the history."""
    if session := sessions.open_sessions.get(session_id):
        return session.state
    state = State()
    try:
        with sessions.path_of(session_id).open("rb") as log:
            for line in log:
                wanted = b'"session.' in line[:100] or b'"turn.started"' in line[:100]
                if wanted and (event := parse_event(line)):
                    with suppress(*DAMAGE):
                        state.apply(event)
    except OSError:
        raise NotFound(
            f"The parent session {session_id} is gone, and with it the limits of its sub-agents."
        ) from None
    return state

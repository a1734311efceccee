"""Combines the rules, the plugins' verdicts and the sandbox's limits into one verdict.

Nothing here asks a person or writes anything.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runtime_bridge import Effects, Limits

from ..policy import admin_limits, answers
from ..policy.actions import action_verdict
from ..policy.layers import EffectivePolicy
from ..policy.schema import Rule
from ..policy.verdicts import PolicyVerdict, strictest
from . import escalation_risks
from .added_folders import folder_to_offer, with_folders
from .call_environment import PolicyContext
from .withheld import how_to_open


@dataclass(frozen=True, slots=True)
class Facts:
    """All that `decide` knows about an action."""

    context: PolicyContext
    tool: str
    effects: Effects
    sandbox_usable: bool = True
    for_planning: bool | None = None
    """Whether the tool says that plan mode may use it. None for a harness's own tool."""
    plugin_verdicts: Sequence[PolicyVerdict] = ()
    changed: Sequence[str] = ()
    """Files that run outside the sandbox, and changed since the user last let anything out."""
    changed_by_agents: Sequence[str] = ()
    """Those of them that an agent may have changed."""


def decide(facts: Facts, policy: EffectivePolicy) -> PolicyVerdict:
    """The strictest verdict that applies to an action, or else the default."""
    limits = facts.context.limits
    by_rules = action_verdict(policy, facts.tool, facts.effects)
    why_outside = _why_outside(facts.effects, limits, sandbox_usable=facts.sandbox_usable)
    let_out = bool(by_rules and by_rules.unsandboxed) and limits.mode != "danger-full-access"
    let_out = let_out and not facts.context.mode
    on_leaving = None
    if forbidden := _why_confined(facts.context, policy):
        let_out = False
        if why_outside:
            on_leaving = PolicyVerdict("deny", f"{why_outside} {forbidden}")
    elif by_rules and let_out:
        on_leaving = next((PolicyVerdict("ask", risk) for risk in _risks(facts, by_rules)), None)
    elif why_outside:
        risk = next(escalation_risks.about_command(facts.effects, facts.context), "")
        on_leaving = PolicyVerdict("ask", f"{why_outside} {risk}".strip())
    in_mode = _in_reading_mode(facts) if facts.context.mode else None
    on_reads = (
        PolicyVerdict("deny", _unreadable(path, limits))
        for path in facts.effects.reads
        if not limits.can_read(path)
    )
    verdicts = [by_rules, *facts.plugin_verdicts, on_leaving, in_mode, *on_reads]
    verdict = strictest(filter(None, verdicts))
    verdict = verdict or _default(facts.effects, facts.context)
    verdict = facts.context.unasked(verdict) or verdict
    return replace(verdict, unsandboxed=bool(why_outside) or let_out)


def rules_to_save(facts: Facts, policy: EffectivePolicy, *, outside: bool) -> list[Rule]:
    """The rules that would make this approval unnecessary next time, if any would."""
    if any(escalation_risks.about_paths(facts.effects, facts.context)):
        return []
    if folder := folder_to_offer(facts.effects, facts.context):
        limits = with_folders(facts.context.limits, [folder], policy)
        verdict = decide(replace(facts, context=replace(facts.context, limits=limits)), policy)
        if verdict.decision == "allow" and not verdict.unsandboxed:
            return [Rule(folder=str(folder), decision="allow", saved=True)]
    accepted = replace(facts, changed_by_agents=())
    for rules in answers.candidates(facts.tool, facts.effects, outside=outside):
        if decide(accepted, policy.with_answers(rules)).decision == "allow":
            return rules
    return []


def _why_confined(context: PolicyContext, policy: EffectivePolicy) -> str | None:
    """Why nothing may leave the sandbox, if that is so."""
    if source := admin_limits.escalation_forbidden_by(policy):
        return f"The administrator forbids that ({source})."
    if not context.config.allow_escalation:
        return "The user forbids that (allow_escalation in config.toml)."
    return None


def _why_outside(effects: Effects, limits: Limits, *, sandbox_usable: bool) -> str | None:
    """Why the action would leave the sandbox, if it would."""
    if limits.mode == "danger-full-access":
        return None
    if effects.escalate:
        return "It asks to run outside the sandbox."
    if effects.kind == "command" and not sandbox_usable:
        return "No sandbox is available, so it would run unconfined."
    if outside := [path for path in effects.writes if not limits.can_write(path)]:
        return f"It writes to {outside[0]}, which the {limits.mode} sandbox does not allow."
    return None


def _in_reading_mode(facts: Facts) -> PolicyVerdict | None:
    """What plan mode or a review adds. Without a sandbox, each command asks as it always does."""
    effects, mode = facts.effects, facts.context.mode
    if _why_outside(effects, facts.context.limits, sandbox_usable=True):
        return PolicyVerdict("deny", f"In {mode} mode nothing may change or leave the sandbox.")
    unsure = ("external",) if facts.for_planning is None else ("external", "internal")
    if effects.kind in unsure and not facts.for_planning:
        return PolicyVerdict("ask", f"It may change something, and the session is in {mode} mode.")
    return None


def _unreadable(path: Path, limits: Limits) -> str:
    can_be_opened = limits.is_private(path) and not any(map(path.is_relative_to, limits.unreadable))
    advice = f" {how_to_open(path)}" if can_be_opened else ""
    return f"The sandbox does not allow reading {path}.{advice}"


def _risks(facts: Facts, by_rules: PolicyVerdict) -> Iterator[str]:
    """Why a rule that lets an action out may not mean what it did when it was written."""
    if changed := facts.changed_by_agents:
        yield f"It would run outside the sandbox, and {changed[0]} changed unapproved."
    yield from escalation_risks.about_paths(facts.effects, facts.context)
    yield from escalation_risks.about_command(facts.effects, facts.context)
    if (cited := by_rules.rule) and cited.rule.saved and cited.rule.command:
        yield from escalation_risks.about_arguments(facts.effects, facts.context)


def _default(effects: Effects, context: PolicyContext) -> PolicyVerdict:
    approval_policy = context.approval_policy
    if effects.kind == "external" and approval_policy != "never":
        return PolicyVerdict("ask", "It sends data outside this machine.")
    may_write = effects.server and not effects.group  # a server groups its read-only tools
    confined = context.limits.mode != "danger-full-access"
    if may_write and confined and context.config.mcp_without_approval == "read-only":
        return PolicyVerdict("ask", "No rule allows this MCP tool, and it may change something.")
    if effects.kind in ("command", "patch") and approval_policy == "untrusted":
        reason = f"The approval policy is untrusted, so each {effects.kind} asks."
        return PolicyVerdict("ask", reason)
    return PolicyVerdict("allow")

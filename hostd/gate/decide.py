"""What the gate says to an action, given what the rules and the plugins say. It asks nobody."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from runtime_bridge import ApprovalPolicy, Effects, Limits

from ..policy import admin_limits, answers
from ..policy.actions import action_ruling
from ..policy.layers import Rulebook
from ..policy.schema import Rule
from ..policy.verdicts import Ruling, strictest
from . import escalation_risks
from .call_environment import Standing


@dataclass(frozen=True, slots=True)
class Case:
    standing: Standing
    tool: str
    effects: Effects
    sandbox_usable: bool = True
    spoken: Sequence[Ruling] = ()
    """By plugins."""
    changed: Sequence[str] = ()
    """Files that run outside the sandbox, and changed since the user last let anything out."""
    planted: Sequence[str] = ()
    """Those of them that an agent may have changed."""


def decide(case: Case, book: Rulebook) -> Ruling:
    """The strictest of all that speak, or else the default.

    `lifts` says that the action leaves the sandbox, if it goes ahead.
    """
    policy, limits = case.standing.approval_policy, case.standing.limits
    ruled = action_ruling(book, case.tool, case.effects)
    needs = why_outside(case.effects, limits, sandbox_usable=case.sandbox_usable)
    lifted = bool(ruled and ruled.lifts) and limits.mode != "danger-full-access"
    leaving = None
    if source := admin_limits.escalation_forbidden_by(book):
        lifted = False
        if needs:
            leaving = Ruling("deny", f"{needs} The administrator forbids that ({source}).")
    elif ruled and lifted:
        leaving = next((Ruling("ask", doubt) for doubt in _doubts(case, ruled)), None)
    elif needs:
        doubt = next(escalation_risks.about_command(case.effects, case.standing), "")
        leaving = Ruling("ask", f"{needs} {doubt}".strip())
    hidden = (
        Ruling("deny", f"The sandbox does not allow reading {path}.")
        for path in case.effects.reads
        if not limits.can_read(path)
    )
    ruling = strictest(filter(None, [ruled, *case.spoken, leaving, *hidden]))
    ruling = ruling or _default(case.effects, policy)
    if ruling.decision == "ask" and policy == "never":
        ruling = ruling.unasked()
    return replace(ruling, lifts=bool(needs) or lifted)


def lasting_answer(case: Case, book: Rulebook, *, outside: bool) -> list[Rule]:
    """Rules that would spare this question next time, if there are such."""
    if any(escalation_risks.about_paths(case.effects, case.standing)):
        return []
    settled = replace(case, planted=())
    for rules in answers.candidates(case.tool, case.effects, outside=outside):
        if decide(settled, book.with_answers(rules)).decision == "allow":
            return rules
    return []


def why_outside(effects: Effects, limits: Limits, *, sandbox_usable: bool) -> str | None:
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


def _doubts(case: Case, ruled: Ruling) -> Iterator[str]:
    """Why a rule that lets an action out may not mean what it did when it was written."""
    if case.planted:
        yield f"It would run outside the sandbox, and {case.planted[0]} changed unapproved."
    yield from escalation_risks.about_paths(case.effects, case.standing)
    yield from escalation_risks.about_command(case.effects, case.standing)
    if ruled.rule and ruled.rule.rule.saved and ruled.rule.rule.command:
        yield from escalation_risks.about_arguments(case.effects, case.standing)


def _default(effects: Effects, policy: ApprovalPolicy) -> Ruling:
    if effects.kind == "external" and policy != "never":
        return Ruling("ask", "It sends data outside this machine.")
    if effects.kind in ("command", "patch") and policy == "untrusted":
        return Ruling("ask", f"The approval policy is untrusted, so each {effects.kind} asks.")
    return Ruling("allow")

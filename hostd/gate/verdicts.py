"""What the gate says to an action. Pure."""

from collections.abc import Iterable

from runtime_bridge import ApprovalPolicy, Effects, Limits, Verdict

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


def strictest(verdicts: Iterable[Verdict]) -> Verdict | None:
    return max(verdicts, key=lambda verdict: _STRICTNESS[verdict.decision], default=None)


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


def decide(
    spoken: Iterable[Verdict], effects: Effects, outside: str | None, policy: ApprovalPolicy
) -> Verdict:
    """The strictest of those that spoke, or else the default. No `allow` lifts the sandbox."""
    leaving = [Verdict("ask", outside)] if outside else []
    verdict = strictest([*spoken, *leaving]) or _default(effects, policy)
    if verdict.decision == "ask" and policy == "never":
        return Verdict(
            "deny", f"{verdict.reason} The approval policy is never, so nobody is asked."
        )
    return verdict


def _default(effects: Effects, policy: ApprovalPolicy) -> Verdict:
    if effects.kind == "external" and policy != "never":
        return Verdict("ask", "It sends data outside this machine.")
    if effects.kind in ("command", "patch") and policy == "untrusted":
        return Verdict("ask", f"The approval policy is untrusted, so each {effects.kind} asks.")
    return Verdict("allow")

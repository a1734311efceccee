"""A verdict with its grounds, and how several verdicts become one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from runtime_bridge import Event, Verdict

from . import admin_limits
from .layers import CitedRule, EffectivePolicy, Forbidden
from .patterns import canonical_host, host_matches
from .schema import Rule

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_WORDS = {"allow": "allows", "ask": "asks about", "deny": "forbids"}


@dataclass(frozen=True, slots=True)
class PolicyVerdict(Verdict):
    """A verdict inside the Host: also the rule behind it, and any answer that a person gave."""

    rule: CitedRule | None = None
    unsandboxed: bool = False
    """Whether the action leaves the sandbox, if it goes ahead."""
    answer: str | None = None
    """The `decision` of its approval, if there was one."""
    by: str | None = None
    """The client that answered."""
    unattended: bool = False
    """Whether it is a denial because there was nobody to ask."""

    @classmethod
    def of(cls, cited: CitedRule) -> "PolicyVerdict":
        """The verdict of one rule."""
        rule = cited.rule
        said = f"The {cited.author}'s policy {_WORDS[rule.decision]} the {rule.subject}."
        return cls(rule.decision, f"{said} {rule.reason}".strip(), cited, not rule.sandbox)

    @property
    def asks(self) -> bool:
        return self.decision == "ask"

    def audit_fields(self) -> Event:
        """The verdict as the audit record describes it."""
        grounds = {"reason": self.reason, "rule": self.rule and str(self.rule)}
        return {"decision": self.decision, **grounds, "answer": self.answer, "by": self.by}


def strictest(verdicts: Iterable[PolicyVerdict]) -> PolicyVerdict | None:
    """The strictest verdict. Among equals, one that leaves the sandbox wins, then the first."""
    return max(
        verdicts, key=lambda each: (_STRICTNESS[each.decision], each.unsandboxed), default=None
    )


def settle(policy: EffectivePolicy, covers: Callable[[Rule], bool]) -> PolicyVerdict | None:
    """The verdict of the rules that cover one thing. A saved answer cancels its `ask` rule."""
    matching = [cited for cited in policy.rules if covers(cited.rule)]
    return strictest(PolicyVerdict.of(each) for each in matching if still_applies(each, matching))


def still_applies(question: CitedRule, matching: Iterable[CitedRule]) -> bool:
    """False for an `ask` that the user has answered for good. The administrator's never is."""
    if question.rule.decision != "ask" or question.author == "administrator":
        return True
    return not any(
        answer.rule.saved
        and answer.rule.decision == "allow"
        and answer.author in ("user", "session")
        and _as_specific(answer.rule.command, question.rule.command)
        for answer in matching
    )


def host_verdict(
    policy: EffectivePolicy, host: str, port: int | None = None
) -> PolicyVerdict | None:
    """The verdict on a connection, if the administrator's list or any rule covers the host."""
    host = canonical_host(host)
    try:
        policy.ensure_readable()
        admin_limits.admit_host(policy, host, port)
    except Forbidden as error:
        return PolicyVerdict("deny", str(error))

    def covers(rule: Rule) -> bool:
        return bool(rule.host and not rule.on_requests and host_matches(rule.host, host, port))

    return settle(policy, covers)


def _as_specific(answer: tuple[str, ...] | None, question: tuple[str, ...] | None) -> bool:
    return not (answer and question) or answer[: len(question)] == question

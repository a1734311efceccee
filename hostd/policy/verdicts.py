"""A decision with its grounds, and how several become one."""

from collections.abc import Iterable
from dataclasses import dataclass

from runtime_bridge import Decision

from . import admin_limits
from .layers import Cited, Forbidden, Rulebook
from .patterns import canonical_host, host_matches

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_WORDS = {"allow": "allows", "ask": "asks about", "deny": "forbids"}


@dataclass(frozen=True, slots=True)
class Ruling:
    decision: Decision
    reason: str = ""
    rule: Cited | None = None
    lifts: bool = False
    """It allows the action out of the sandbox."""

    @classmethod
    def of(cls, cited: Cited) -> "Ruling":
        rule = cited.rule
        said = f"The {cited.author}'s policy {_WORDS[rule.decision]} the {rule.subject}."
        return cls(rule.decision, f"{said} {rule.reason}".strip(), cited, not rule.sandbox)

    def unasked(self) -> "Ruling":
        """What an `ask` becomes under the approval policy `never`."""
        reason = f"{self.reason} The approval policy is never, so nobody is asked."
        return Ruling("deny", reason, self.rule)


def strictest(rulings: Iterable[Ruling]) -> Ruling | None:
    """Of equals the first, but a plain `allow` has nothing against one that lifts the sandbox."""
    return max(rulings, key=lambda each: (_STRICTNESS[each.decision], each.lifts), default=None)


def settle(matching: list[Cited]) -> Ruling | None:
    """The word of the rules that match one thing, after saved answers have met their questions."""
    return strictest(Ruling.of(cited) for cited in matching if standing(cited, matching))


def standing(question: Cited, matching: Iterable[Cited]) -> bool:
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


def host_ruling(book: Rulebook, host: str, port: int | None = None) -> Ruling | None:
    host = canonical_host(host)
    try:
        book.ensure_readable()
        admin_limits.admit_host(book, host, port)
    except Forbidden as error:
        return Ruling("deny", str(error))
    return settle([c for c in book.rules if c.rule.host and host_matches(c.rule.host, host, port)])


def _as_specific(answer: tuple[str, ...] | None, question: tuple[str, ...] | None) -> bool:
    return not (answer and question) or answer[: len(question)] == question

"""A decision with its grounds, and how several become one."""

from collections.abc import Iterable
from dataclasses import dataclass

from runtime_bridge import Decision

from . import pins
from .layers import Cited, Forbidden, Rulebook
from .patterns import canonical_host, host_matches

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_WORDS = {"allow": "allows", "ask": "asks about", "deny": "forbids"}


@dataclass(frozen=True, slots=True)
class Ruling:
    decision: Decision
    reason: str = ""
    rule: Cited | None = None

    @classmethod
    def of(cls, cited: Cited) -> "Ruling":
        rule = cited.rule
        said = f"The {cited.author}'s policy {_WORDS[rule.decision]} the {rule.subject}."
        return cls(rule.decision, f"{said} {rule.reason}".strip(), cited)


def strictest(rulings: Iterable[Ruling]) -> Ruling | None:
    """Of equals, the first."""
    return max(rulings, key=lambda ruling: _STRICTNESS[ruling.decision], default=None)


def settle(matching: list[Cited]) -> Ruling | None:
    """The word of the rules that match one thing, after saved answers have met their questions."""
    answers = [cited for cited in matching if cited.rule.saved and cited.rule.decision == "allow"]
    standing = (cited for cited in matching if not any(_answers(a, cited) for a in answers))
    return strictest(map(Ruling.of, standing))


def host_ruling(book: Rulebook, host: str, port: int | None = None) -> Ruling | None:
    host = canonical_host(host)
    try:
        book.ensure_readable()
        pins.admit_host(book, host, port)
    except Forbidden as error:
        return Ruling("deny", str(error))
    return settle([c for c in book.rules if c.rule.host and host_matches(c.rule.host, host, port)])


def _answers(answer: Cited, question: Cited) -> bool:
    if question.rule.decision != "ask" or question.author == "administrator":
        return False
    if answer.author not in ("user", "session"):
        return False
    return not (answer.rule.command and len(answer.rule.command) < len(question.rule.command or ()))

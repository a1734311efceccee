"""One source of policy, and all the sources that apply to a session, taken together. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from runtime_bridge import HostError

from .patterns import anchored
from .schema import Allowance, Allowed, BoundSecret, PolicyFile, Required, Rule

Author = Literal["administrator", "user", "agent", "project", "session"]

_COMMON_SECTIONS = frozenset({"rules", "budget", "approvals"})
_SECTIONS: Mapping[Author, frozenset[str]] = {
    "administrator": _COMMON_SECTIONS | {"secrets", "audit", "retention", "require", "allowed"},
    "user": _COMMON_SECTIONS | {"secrets", "audit", "retention"},
}


class Forbidden(HostError):
    """The administrator does not allow something, or a policy file cannot be read."""

    kind = "forbidden"


@dataclass(frozen=True, slots=True)
class CitedRule:
    """A rule with its author, its file and its number there."""

    rule: Rule
    author: Author
    source: str
    number: int

    def __str__(self) -> str:
        if self.author == "session":
            return f"an answer for this session: {self.rule.subject}"
        return f"rule {self.number} of {self.source}: {self.rule.decision} {self.rule.subject}"

    def rooted_at(self, project: Path) -> "CitedRule":
        """With a path that means the same in any other project."""
        path = self.rule.path and anchored(self.rule.path, project)
        return replace(self, rule=self.rule.model_copy(update={"path": path}))


@dataclass(frozen=True, eq=False)
class Layer:
    """The policy from one source. Each version of a file is read once, so identity is equality."""

    author: Author
    source: str
    document: PolicyFile | None = None
    rules: tuple[CitedRule, ...] = ()
    error: str | None = None

    @classmethod
    def parse(cls, author: Author, source: str, tables: Mapping[str, Any]) -> "Layer":
        if not tables:
            return cls(author, source)
        try:
            document = PolicyFile.model_validate(tables)
        except ValidationError as error:
            return cls(author, source, error=f"{source}: {_explain(error)}")
        if misplaced := sorted(document.model_fields_set - _SECTIONS.get(author, _COMMON_SECTIONS)):
            users = misplaced[0] in _SECTIONS["user"]
            place = "the user's policy.toml" if users else "/etc/hostd/policy.toml"
            cause = f"[{misplaced[0]}] is not the {author}'s to set; move it to {place}"
            return cls(author, source, error=f"{source}: {cause}")
        rules = (CitedRule(rule, author, source, n) for n, rule in enumerate(document.rules, 1))
        return cls(author, source, document, tuple(rules))

    @cached_property
    def only_tightening(self) -> "Layer":
        return replace(self, rules=tuple(c for c in self.rules if c.rule.decision != "allow"))

    def rooted_at(self, project: Path) -> "Layer":
        return replace(self, rules=tuple(cited.rooted_at(project) for cited in self.rules))


@dataclass(frozen=True)
class EffectivePolicy:
    """All the layers that apply. None overrides another: the strictest verdict wins."""

    layers: tuple[Layer, ...]
    project: Path | None = None

    @property
    def error(self) -> str | None:
        return next((layer.error for layer in self.layers if layer.error), None)

    @property
    def refusal(self) -> str | None:
        return self.error and f"Nothing runs until the policy is fixed. {self.error}"

    def ensure_readable(self) -> None:
        if self.refusal:
            raise Forbidden(self.refusal)

    @cached_property
    def rules(self) -> list[CitedRule]:
        written = (cited for layer in self.layers for cited in layer.rules)
        return list(filter(None, map(self._in_force, written)))

    def with_answers(self, rules: Sequence[Rule]) -> "EffectivePolicy":
        answers = Layer("session", "", rules=tuple(CitedRule(r, "session", "", 0) for r in rules))
        return replace(self, layers=(*self.layers, answers))

    @cached_property
    def secrets(self) -> list[BoundSecret]:
        """The administrator's entries for a name leave no room for the user's."""
        bound: list[BoundSecret] = []
        for _, document in self._documents():
            taken = {secret.name for secret in bound}
            bound += (secret for secret in document.secrets if secret.name not in taken)
        return bound

    @property
    def allowed(self) -> list[tuple[str, Allowed]]:
        return [(source, doc.allowed) for source, doc in self._documents() if doc.allowed]

    @property
    def required(self) -> list[tuple[str, Required]]:
        return [(source, doc.require) for source, doc in self._documents() if doc.require]

    def allowances(self, period: Literal["turn", "day"]) -> list[tuple[str, Allowance]]:
        budgets = ((source, doc.budget) for source, doc in self._documents() if doc.budget)
        return [(source, own) for source, budget in budgets if (own := getattr(budget, period))]

    @property
    def approval_timeout(self) -> float | None:
        timeouts = (doc.approvals.timeout_seconds for _, doc in self._documents() if doc.approvals)
        return min(filter(None, timeouts), default=None)

    @property
    def syslog_addresses(self) -> list[str]:
        return [doc.audit.syslog for _, doc in self._documents() if doc.audit and doc.audit.syslog]

    def days_kept(self, what: Literal["audit", "sessions", "spill"]) -> float | None:
        """The first layer that sets it decides, since neither longer nor shorter is stricter."""
        tables = (doc.retention for _, doc in self._documents() if doc.retention)
        return next(filter(None, (getattr(table, f"{what}_days") for table in tables)), None)

    def _documents(self) -> Iterator[tuple[str, PolicyFile]]:
        return ((layer.source, layer.document) for layer in self.layers if layer.document)

    def _in_force(self, cited: CitedRule) -> CitedRule | None:
        """An agent can make a repository inside its project, so a restriction holds there too."""
        rule, project = cited.rule, self.project
        if rule.project is None or project is None:
            return None if rule.project else cited
        named = Path(rule.project)
        if named == project or (named := named.expanduser().resolve()) == project:
            return cited
        inside = rule.decision != "allow" and project.is_relative_to(named)
        return cited.rooted_at(named) if inside else None


def _explain(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    match first["loc"]:
        case ("rules" | "secrets" as table, int(index), *keys):
            place = ", ".join([f"{str(table)[:-1]} {index + 1}", *map(str, keys[:1])])
        case keys:
            place = ".".join(key for key in keys[:3] if isinstance(key, str) and key.isidentifier())
    cause = first["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
    return f"{place}: {cause}" if place else cause

"""What an import will change in hostd, and what it will tell the user. Pure."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from hostd.policy.schema import Rule

Table = dict[str, Any]
Verdict = Literal["brought", "tightened", "kept", "dropped", "failed"]

COMMAND_TOOLS = ("shell", "background_start", "background_write")
ACTING_TOOLS = (*COMMAND_TOOLS, "apply_patch")
GUARDING_EVENTS = ("PreToolUse", "PermissionRequest", "UserPromptSubmit", "PreModelRequest")

_RESTRICTS = re.compile(r"(?i)allow|deny|denied|forbid|block|restrict|approv|permi|sandbox|policy")


class ReportLine(NamedTuple):
    """One line of the import's report."""

    verdict: Verdict
    """`tightened` is replaced by something stricter. `kept` leaves hostd's own value unchanged."""
    what: str
    why: str = ""


@dataclass
class ImportPlan:
    """Another program's settings in hostd's terms."""

    settings: Table = field(default_factory=dict)
    """Tables of config.toml."""
    rules: dict[str, list[Table]] = field(default_factory=dict)
    """Rules of policy.toml, by the setting that they come from."""
    hooks: dict[str, list[Table]] = field(default_factory=dict)
    notes: list[ReportLine] = field(default_factory=list)
    incomplete: bool = False
    """Some restriction has no equal here. Then every command asks, and no rule may allow one."""

    @property
    def all_rules(self) -> list[Table]:
        return [rule for rules in self.rules.values() for rule in rules]

    def restrictions_beyond(self, other: "ImportPlan") -> list[Table]:
        """The rules that make `other` at least as strict as this plan."""
        ours, theirs = self.all_rules, other.all_rules
        added = [rule for rule in ours if rule not in theirs and rule["decision"] != "allow"]
        lost = (rule for rule in theirs if rule not in ours and rule["decision"] == "allow")
        subjects = ({k: v for k, v in rule.items() if k != "sandbox"} for rule in lost)
        return added + [subject | {"decision": "ask"} for subject in subjects]

    def note(self, verdict: Verdict, what: str, why: str) -> None:
        """Add a line to the report."""
        self.notes.append(ReportLine(verdict, what, why))

    def set(self, key: str, value: object) -> None:
        """Set a dotted key of config.toml."""
        *above, last = key.split(".")
        table = self.settings
        for name in above:
            table = table.setdefault(name, {})
        table[last] = value

    def rule(self, origin: str, decision: str, **subject: object) -> None:
        """Add a rule, unless policy.toml would refuse it."""
        rule = {**subject, "decision": decision}
        try:
            Rule.model_validate(rule)
        except ValidationError:
            self.no_equal(origin, decision, f"no rule can hold {next(iter(subject.values()))}")
        else:
            self.rules.setdefault(origin, []).append(rule)

    def no_equal(self, origin: str, decision: str, why: str) -> None:
        """Record what cannot be carried over: a grant is dropped, and a restriction is replaced."""
        if decision == "allow":
            self.note("dropped", origin, why)
        else:
            self.incomplete = True
            self.note("tightened", origin, f"{why}, so every command and edit asks first")

    def unknown(self, key: str, value: object) -> None:
        """Record a key that is not classified."""
        if may_restrict(key, value):
            self.no_equal(key, "deny", "it is not known, and may restrict something")
        else:
            self.note("dropped", key, "hostd has no such setting")

    def add_hooks(self, origin: str, events: Table) -> None:
        """Add the command hooks of a table in the hooks.json format."""
        for event, groups in events.items():
            for group in groups:
                commands = [h for h in group["hooks"] if h.get("type", "command") == "command"]
                if event == "PreModelRequest" and group["hooks"]:
                    self.no_equal(f"{origin} {event}", "deny", "hostd has no such event")
                elif len(commands) < len(group["hooks"]):
                    effect = "deny" if event in GUARDING_EVENTS else "allow"
                    self.no_equal(f"{origin} {event}", effect, "only command hooks run here")
                if commands:
                    self.hooks.setdefault(event, []).append(group | {"hooks": commands})

    def settle(self) -> None:
        """If a restriction has no equal, make everything ask and withdraw what grants more."""
        if not self.incomplete:
            return
        self.set("approval_policy", "untrusted")
        for profile in self.settings.get("profiles", {}).values():
            profile.pop("approval_policy", None)
        for project in self.settings.get("projects", {}).values():
            project.get("settings", {}).pop("approval_policy", None)
        for origin, rules in self.rules.items():
            self.rules[origin] = [
                r for r in rules if r["decision"] != "allow" or r.get("access") == "read"
            ]
            if self.rules[origin] != rules:
                self.note("dropped", origin, "what it allows would run without that question")


def may_restrict(key: str, value: object) -> bool:
    """Whether the name of an unknown key, or of a key in its table, suggests a restriction."""
    return bool(_RESTRICTS.search(" ".join([key, *(value if isinstance(value, dict) else ())])))


def dotted(*path: str) -> str:
    """Join a path into a dotted TOML key, quoting the parts that need it."""
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part, re.ASCII) else json.dumps(part, ensure_ascii=False)
        for part in path
    )


def table_at(table: Table, *path: str) -> Table:
    """The table at a path, or an empty one. Raises `ValueError` if something else is there."""
    for depth, key in enumerate(path, 1):
        if not isinstance(table := table.get(key, {}), dict):
            raise ValueError(f"{dotted(*path[:depth])} must be a table")
    return table


def texts_at(table: Table, key: str) -> list[str]:
    """The list of texts at a key. Raises `ValueError` if something else is there."""
    value = table.get(key) or []
    values = [value] if isinstance(value, str) else value
    if not (isinstance(values, list) and all(isinstance(each, str) for each in values)):
        raise ValueError(f"{key} must be a list of texts")
    return values


def is_off(value: object) -> bool:
    """Whether a switch is off. It is a truth value, or a table with `enabled`."""
    value = value.get("enabled") if isinstance(value, dict) else value
    return str(value).strip().lower() in ("false", "0")

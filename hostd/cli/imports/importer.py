"""Applies a plan through the daemon. It changes none of the other program's files."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from hostd.cli.describe import plural
from hostd.client import RpcError, SyncClient
from hostd.home import Home
from hostd.policy.patterns import escaped
from hostd.translation import projects, strictness
from hostd.translation.plan import ACTING_TOOLS, ImportPlan, ReportLine, Table, dotted, table_at
from hostd.translation.projects import Project
from runtime_bridge import HostError, read_text, repository_root, write_atomically
from runtime_bridge.kernel import parse_toml

Part = Callable[[], Iterable[ReportLine]]

_MODEL_KEYS = ("model", "model_provider", "profile")
# How many levels of these tables are entries of their own, which hostd may or may not have.
_LEVELS = {
    "plugins": 2,
    "projects": 4,
    "history": 1,
    "model_providers": 1,
    "mcp_servers": 1,
    "profiles": 1,
    "sandbox_workspace_write": 1,
    "shell_environment_policy": 1,
}
_LISTS_TO_JOIN = (
    "shell_environment_policy.exclude",
    *(f"plugins.skills.{key}" for key in ("disabled", "folders", "prompts")),
)
_RESTRICTING = {
    *("approval_policy", "sandbox_mode", "allow_escalation", "sandbox_workspace_write"),
    *("shell_environment_policy", "history", "plugins", "profile", "projects"),
    "allow_approvals",
}
_SERVER_IDENTITY = ("command", "args", "cwd", "url")
_DEFAULT_SKILLS = "~/.agents/skills"
_MALFORMED = (TypeError, AttributeError, KeyError, RecursionError)
_FAILURES = (RpcError, HostError, OSError, ValueError)


class Importer(ABC):
    """Imports one program's home. A subclass reads its files, and adds parts of its own."""

    prompts: str
    """The name of its folder of Markdown prompts."""
    project_folder: str
    """The name of its folder in a project."""

    def __init__(self, client: SyncClient, source: Path, home: Home) -> None:
        self._client = client
        self._source = source
        self._home = home

    @abstractmethod
    def _plan(self) -> ImportPlan:
        """Read the program's settings, rules and hooks."""

    @abstractmethod
    def _known_projects(self) -> dict[str, bool]:
        """The folders that the program has worked in, and whether the user trusts each there."""

    @abstractmethod
    def _project_plans(self, folder: Path) -> tuple[ImportPlan, ImportPlan]:
        """Read the files in a project's own folder. Return the plans with and without them."""

    @abstractmethod
    def _parts(self) -> dict[str, Part]:
        """What else is imported, by name. None of it may depend on a restriction."""

    def run(self) -> Iterator[ReportLine]:
        """Import every part and yield the outcomes. A part that fails does not stop the others."""
        for name, part in {"settings": self._apply, **self._parts()}.items():
            try:
                yield from part()
            except _FAILURES as error:
                yield ReportLine("failed", name, str(error))

    def _apply(self) -> Iterator[ReportLine]:
        """Restrictions go first, so that a failure on the way leaves nothing more open."""
        try:
            plan = self._plan()
        except _MALFORMED as error:
            raise ValueError(f"A setting or hook in {self._source} is malformed: {error}") from None
        self._add_projects(plan)
        skills = list(self._add_skills(plan))
        plan.settle()
        _withdraw_from_namesakes(plan, read_toml(self._home.config))
        yield from self._rules(plan, allowing=False)
        yield from self._hooks(plan)
        yield from self._settings(plan.settings)
        yield from self._rules(plan, allowing=True)
        yield from (*skills, *plan.notes)

    def _add_projects(self, plan: ImportPlan) -> None:
        """Add the settings of the projects that the program knows, and of the current one."""
        known = {Path(p).expanduser().resolve(): ok for p, ok in self._known_projects().items()}
        here = Path.cwd()
        around = (up for up in (here, *here.parents) if up.is_relative_to(repository_root(here)))
        sessions = self._client.list_sessions(limit=100_000)["sessions"]
        used = {repository_root(Path(cwd)) for cwd in {each["cwd"] for each in sessions}}
        ours = read_toml(self._home.config)
        for folder in sorted({*known, *around} - {Path.home().resolve()}):
            files, root = folder / self.project_folder, repository_root(folder)
            if not os.path.isdir(files) or files.resolve() == self._source:  # noqa: PTH112
                continue
            trusted = known.get(folder, known.get(root, False))
            may_grant = trusted and not any(map(folder.is_relative_to, used))
            facts = may_grant, self._runs_hooks(files)
            try:
                project = Project(folder, root, str(files), *self._project_plans(folder), *facts)
                projects.add(project, ours, plan)
            except (HostError, OSError, ValueError, *_MALFORMED) as error:
                for tool in ACTING_TOOLS:
                    plan.rule(str(files), "ask", tool=tool, project=str(root))
                why = f"{error} Every command and edit there asks first"
                plan.note("failed", str(files), why)

    def _runs_hooks(self, folder: Path) -> bool:
        with suppress(RpcError):
            hooks = self._client.call("hooks.get", {"cwd": str(folder.parent)})
            return bool(hooks["trusted"] and any(Path(p).parent == folder for p in hooks["paths"]))
        return False

    def _add_skills(self, plan: ImportPlan) -> Iterator[ReportLine]:
        """They stay where they are, since their scripts and texts name paths there."""
        ours = table_at(read_toml(self._home.config), "plugins", "skills")
        for key, name in (("folders", "skills"), ("prompts", self.prompts)):
            if (folder := self._source / name).is_dir():
                default = [_DEFAULT_SKILLS] if key == "folders" and key not in ours else []
                plan.set(f"plugins.skills.{key}", [*default, str(folder)])
                known = str(folder) in ours.get(key, ())
                for entry in sorted(folder.glob("[!.]*")):
                    if entry.is_dir() or (key == "prompts" and entry.suffix == ".md"):
                        yield ReportLine("kept" if known else "brought", f"{name}/{entry.name}")
        if (skills := self._source / "skills").is_dir():
            plan.rule("skills", "allow", path=escaped(skills), access="read", sandbox=False)

    def _rules(self, plan: ImportPlan, *, allowing: bool) -> Iterator[ReportLine]:
        policy = self._client.call("policy.get")
        ours = parse_toml(policy["text"], self._home.policy).get("rules", [])
        seen = {json.dumps(rule, sort_keys=True) for rule in ours}
        added, outcomes = [], []
        for origin, rules in plan.rules.items():
            found = {
                json.dumps(rule, sort_keys=True): rule
                for rule in rules
                if (rule["decision"] == "allow") == allowing
            }
            if new := [rule for key, rule in found.items() if key not in seen]:
                outcomes.append(ReportLine("brought", origin, _described(new)))
            elif found:
                outcomes.append(ReportLine("kept", origin))
            added += new
            seen.update(found)
        if added:
            text = joined(policy["text"], tomlkit.dumps({"rules": added}))
            self._client.call("policy.set", {"text": text, "revision": policy["revision"]})
        yield from outcomes

    def _hooks(self, plan: ImportPlan) -> Iterator[ReportLine]:
        if not plan.hooks:
            return
        ours = read_json(file := self._home.path / "hooks.json")
        events, outcomes = ours.setdefault("hooks", {}), []
        for event, groups in plan.hooks.items():
            new = [group for group in groups if group not in events.get(event, ())]
            events.setdefault(event, []).extend(new)
            outcomes.append(ReportLine("brought" if new else "kept", f"hooks.{event}"))
        write_atomically(file, json.dumps(ours, indent=2, default=str) + "\n")
        yield from outcomes

    def _settings(self, settings: Table) -> Iterator[ReportLine]:
        """Add what hostd lacks. Where it has a value, the stricter one holds."""
        added = list(self._add_missing(settings))
        try:
            changes = strictness.tightenings(read_toml(self._home.config), settings)
        except _MALFORMED as error:
            cause = f"A limit there or in {self._home.config} has the wrong type: {error}"
            raise ValueError(cause) from None
        for key, value in changes.items():
            self._client.call("config.set", {"key": key, "value": value})
            yield ReportLine(
                "tightened", key, f"hostd's own was looser, and is now {_shown(value)}"
            )
        yield from (outcome for outcome in added if outcome.what not in changes)

    def _add_missing(self, settings: Table) -> Iterator[ReportLine]:
        ours = read_toml(self._home.config)
        other_model = has_other_model(ours, settings)
        for path, value in _entries(settings):
            key, present = dotted(*path), table_at(ours, *path[:-1]).get(path[-1])
            if key in _LISTS_TO_JOIN and isinstance(present, list):
                value = list(dict.fromkeys([*present, *value]))
                present = value if value == present else None
            if present is not None or (other_model and key in _MODEL_KEYS):
                why = "" if present == value else "hostd has a different value, which holds"
                yield ReportLine("kept", key, why)
                continue
            try:
                self._client.call("config.set", {"key": key, "value": value})
                yield ReportLine("brought", key)
            except (RpcError, TypeError) as error:
                if path[0] in _RESTRICTING:
                    raise ValueError(f"{key} was refused, so no more is set. {error}") from None
                yield ReportLine("dropped", key, str(error))
        if servers := settings.get("mcp_servers"):  # whose keys only their plugin knows
            for server in self._client.call("mcp.list")["servers"]:
                for warning in server["warnings"] if server["name"] in servers else ():
                    yield ReportLine("dropped", f"in mcp_servers.{server['name']}", warning)

    def _add_instructions(self, name: str, text: str) -> ReportLine:
        if text in (ours := read_text(self._home.instructions)):
            return ReportLine("kept", name)
        write_atomically(self._home.instructions, joined(ours, text))
        return ReportLine("brought", name, "added below hostd's own" if ours else "")


def has_other_model(ours: Table, theirs: Table) -> bool:
    """Whether hostd has a model, provider or profile of its own."""
    return any(ours.get(key) not in (None, theirs.get(key)) for key in _MODEL_KEYS)


def read_toml(path: Path) -> Table:
    """A TOML file, which may be missing."""
    return parse_toml(read_text(path), path)


def read_json(path: Path) -> Table:
    """A JSON object in a file, which may be missing."""
    try:
        found = json.loads(read_text(path).strip() or "{}", object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} is not a JSON object.")
    return found


def joined(ours: str, theirs: str) -> str:
    """One text below another."""
    return f"{ours.rstrip()}\n\n{theirs.strip()}\n".lstrip("\n")


def _withdraw_from_namesakes(plan: ImportPlan, ours: Table) -> None:
    """A server's tools must not be allowed for another server that has its name in hostd."""
    for name, entry in table_at(plan.settings, "mcp_servers").items():
        present, origin = table_at(ours, "mcp_servers", name), dotted("mcp_servers", name, "tools")
        if present and any(present.get(key) != entry.get(key) for key in _SERVER_IDENTITY):
            rules = plan.rules.get(origin, [])
            plan.rules[origin] = [rule for rule in rules if rule["decision"] != "allow"]
            if plan.rules[origin] != rules:
                plan.note("dropped", origin, "hostd has another server of that name")


def _shown(value: object) -> str:
    return f"a list of {len(value)}" if isinstance(value, list) else json.dumps(value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Table:
    table: Table = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} appears twice in one object")
    return table


def _entries(settings: Table) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each key to set, with its value: restrictions first, `profile` after the profiles."""

    def below(path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
        if isinstance(value, dict) and len(path) <= _LEVELS.get(path[0], 0):
            for name, inner in value.items():
                yield from below((*path, name), inner)
        else:
            yield path, value

    for key in sorted(settings, key=lambda key: (key == "profile", key not in _RESTRICTING)):
        yield from below((key,), settings[key])


def _described(rules: list[Table]) -> str:
    decisions = " or ".join(sorted({rule["decision"] for rule in rules}))
    outside = sum("command" in rule and rule.get("sandbox") is False for rule in rules)
    note = f", of which {outside} allow a command outside the sandbox" * bool(outside)
    return f"{plural(len(rules), 'rule')} to {decisions}{note}"

"""What a project's own files add to an import. Pure.

An agent can edit those files, so a setting is taken only if it is stricter than the user's.
"""

from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

from hostd.config.overrides import as_tables, merged
from hostd.config.schema import Config
from hostd.policy.patterns import anchored

from .plan import ACTING_TOOLS, GUARDING_EVENTS, ImportPlan, Table, dotted, is_off, table_at
from .strictness import ORDERS, narrowed

_ROOTS = "sandbox_workspace_write.writable_roots"
_EXCLUDE, _ONLY = "shell_environment_policy.exclude", "shell_environment_policy.include_only"
_HOST_WIDE: list[tuple[str, ...]] = [
    ("history",),
    ("plugins", "subagents"),
    ("plugins", "skills"),
    ("plugins", "memory"),
]
_PREFERENCES = ("model", "model_reasoning_effort", "developer_instructions")


@dataclass(frozen=True, slots=True)
class Project:
    """A folder with settings of the other program."""

    folder: Path
    root: Path
    """The repository that it is in."""
    origin: str
    """Its files, as the report names them."""
    own: ImportPlan
    """The plan with those files."""
    inherited: ImportPlan
    """The plan without them."""
    may_grant: bool
    """The user trusts it in the other program, and no agent of hostd can have edited it."""
    hooks_run: bool
    """Whether hostd runs its hooks from where they are."""


def add(project: Project, ours: Table, plan: ImportPlan) -> None:
    """Add a project to the plan. `ours` is hostd's config.toml before the import."""
    own, inherited = project.own, project.inherited
    if own.hooks != inherited.hooks and not project.hooks_run:
        guards = any(own.hooks.get(name) != inherited.hooks.get(name) for name in GUARDING_EVENTS)
        why = "only hooks that `hostd trust` has shown you run"
        own.no_equal("hooks", "deny" if guards else "allow", why)
    own.settle()
    _rules(project, plan)
    users = merged(plan.settings, ours)
    users = merged(users, as_tables(narrowed(users, plan.settings)))
    if taken := _stricter_settings(project, users) | _preferences(project, users):
        folders = plan.settings.setdefault("projects", {})
        folders.setdefault(str(project.folder), {})["settings"] = as_tables(taken)
    _for_all_projects(project, plan)
    notes = (note for note in own.notes if note not in inherited.notes)
    plan.notes += [note._replace(what=f"{project.origin} {note.what}") for note in notes]


def _rules(project: Project, plan: ImportPlan) -> None:
    own, inherited = project.own, project.inherited
    rules = own.restrictions_beyond(inherited)
    if own.incomplete:  # policy.toml may allow commands
        rules += [{"tool": tool, "decision": "ask"} for tool in ACTING_TOOLS]
    servers = table_at(inherited.settings, "mcp_servers")
    for name, entry in table_at(own.settings, "mcp_servers").items():
        if name not in servers and not is_off(entry):
            own.note("kept", dotted("mcp_servers", name), "`hostd trust` starts it where it is")
        elif entry != servers.get(name):
            rules.append({"tool": f"{escape(name)}.*", "decision": "deny"})
            own.note("tightened", dotted("mcp_servers", name), "it differs there, so it is denied")
    before = inherited.all_rules
    grants = [r for r in own.all_rules if r["decision"] == "allow" and r not in before]
    taken = [rule for rule in grants if project.may_grant and rule.get("sandbox", True)]
    if len(taken) < len(grants):
        why = "an agent can edit them there. Answer `always` when hostd asks"
        own.note("dropped", "rules that allow", why)
    for rule in (*rules, *taken):
        path = {"path": anchored(rule["path"], project.folder)} if "path" in rule else {}
        plan.rule(project.origin, **(rule | path | {"project": str(project.root)}))


def _stricter_settings(project: Project, users: Table) -> Table:
    own, inherited, current = map(
        _values, (project.own.settings, project.inherited.settings, users)
    )
    taken: Table = {}
    for key, value in own.items():
        if value in (inherited[key], current[key]):
            continue
        if key in ORDERS and value == min(value, current[key], key=ORDERS[key].index):
            taken[key] = value
        elif key == _EXCLUDE:
            taken[key] = list(dict.fromkeys([*current[key], *value]))
        elif key == _ONLY and value:
            both = [name for name in value if name in current[key] or not current[key]]
            taken |= {key: both} if both else {"shell_environment_policy.inherit": "none"}
        else:
            if key == _ROOTS and (lost := set(inherited[key]) - set(value)):
                taken[key] = [root for root in current[key] if root not in lost]
            if key != _ROOTS or set(value) - set(current[key]):
                project.own.note("dropped", key, "a project's file cannot allow more")
    given = project.own.settings
    if isinstance(given.get("approval_policy"), dict) and own["approval_policy"] == "never":
        taken["allow_escalation"] = False  # it rejects such requests
    return taken


def _preferences(project: Project, users: Table) -> Table:
    given, taken = project.own.settings, {}
    same_provider = given.get("model_provider") == users.get("model_provider")
    for key in _PREFERENCES:
        if given.get(key) == project.inherited.settings.get(key):
            continue
        if project.may_grant and same_provider:
            taken[key] = given[key]
        else:
            project.own.note("dropped", key, "it is for another provider, or an agent can edit it")
    return taken


def _values(settings: Table) -> Table:
    """The settings that a project can narrow, by dotted key, with their defaults."""
    keys = (*ORDERS, _ROOTS, _EXCLUDE, _ONLY)
    tops = {key.partition(".")[0] for key in keys}
    config = Config.model_validate({k: v for k, v in settings.items() if k in tops}).model_dump()
    paths = {key: key.split(".") for key in keys}
    return {key: table_at(config, *path[:-1])[path[-1]] for key, path in paths.items()}


def _for_all_projects(project: Project, plan: ImportPlan) -> None:
    """hostd has one value of these settings, so the project's holds everywhere."""
    own, inherited = project.own.settings, project.inherited.settings
    for path in _HOST_WIDE:
        for key, value in table_at(own, *path).items():
            if value == table_at(inherited, *path).get(key) or value == "save-all":
                continue
            present: Any = table_at(plan.settings, *path).get(key, value)
            if isinstance(value, list):
                plan.set(dotted(*path, key), list(dict.fromkeys([*present, *value])))
            else:
                plan.set(dotted(*path, key), min(present, value))  # also `none` before `save-all`
            project.own.note("tightened", dotted(*path, key), "it holds for all projects")

"""Makes the restrictions hold in a config.toml that was copied from Codex, not imported. Pure."""

from difflib import get_close_matches

from hostd.config.overrides import merged
from hostd.config.schema import Config
from hostd.translation.plan import GUARDING_EVENTS, ImportPlan, Table, may_restrict, table_at

from . import config, keys

_ONLY_IN_CODEX = sorted(keys.TRANSLATED - Config.model_fields.keys())
_KNOWN = sorted(keys.KNOWN | Config.model_fields.keys())
_SERVER_KEYS = {
    *("tools", "default_tools_approval_mode"),
    *("environment_id", "experimental_environment"),
}
_VARIABLE_KEYS = {"filters", "ignore_default_excludes"}


def with_restrictions(tables: Table) -> tuple[Table, list[str]]:
    """Return the tables with Codex's restrictions in hostd's terms, and warnings."""
    try:
        if not (codex := _part_of_codex(tables)):
            return tables, []
        plan = config.translate(codex)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        plan = ImportPlan({"sandbox_workspace_write": {"network_access": False}})
        plan.no_equal("A setting of Codex", "deny", f"it cannot be read ({error})")
    if any(event in plan.hooks for event in GUARDING_EVENTS):
        plan.no_equal("hooks", "deny", "they run only after `hostd import codex`")
    elif plan.hooks:
        plan.note("dropped", "hooks", "they run only after `hostd import codex`")
    plan.settle()
    if any(rule["decision"] == "allow" and "tool" in rule for rule in plan.all_rules):
        plan.note("dropped", 'approval_mode = "approve"', "it needs `hostd import codex`")
    plan.settings.pop("model_provider", None)
    _only_narrow(plan.settings.get("sandbox_workspace_write", {}))
    if hosts := [r["host"] for r in plan.all_rules if r["decision"] == "allow" and "host" in r]:
        plan.set("sandbox_workspace_write.allowed_hosts", hosts)
    if rules := [rule for rule in plan.all_rules if rule["decision"] != "allow"]:
        plan.set("rules", [*tables.get("rules", ()), *rules])
    if disabled := table_at(plan.settings, "plugins", "skills").get("disabled"):
        disabled += table_at(tables, "plugins", "skills").get("disabled", ())
    warnings = [f"{what}: {why}." for _, what, why in plan.notes]
    return merged(_without_codex(tables), plan.settings), warnings


def _part_of_codex(tables: Table) -> Table:
    """The settings that only Codex has, and those that they change."""
    codex = {key: tables[key] for key in _ONLY_IN_CODEX if key in tables}
    for key in tables.keys() - _KNOWN:  # of a later Codex, unless it is a typing mistake
        if may_restrict(key, tables[key]) and not get_close_matches(key.lower(), _KNOWN, 1, 0.8):
            codex[key] = tables[key]
    if "default_permissions" in codex or "network_proxy" in table_at(codex, "features"):
        workspace = table_at(tables, "sandbox_workspace_write")
        codex["sandbox_workspace_write"] = {"network_access": workspace.get("network_access")}
    if "default_permissions" in codex:
        codex["sandbox_mode"] = tables.get("sandbox_mode", "workspace-write")
    variables = table_at(tables, "shell_environment_policy")
    if _VARIABLE_KEYS & variables.keys():
        codex["shell_environment_policy"] = {k: v for k, v in variables.items() if k != "pass"}
    for name, entry in table_at(tables, "mcp_servers").items():
        if isinstance(entry, dict) and (found := _SERVER_KEYS & entry.keys()):
            codex.setdefault("mcp_servers", {})[name] = {key: entry[key] for key in found}
    for path, project in table_at(tables, "projects").items():
        if project.get("trust_level") == "untrusted":
            codex.setdefault("projects", {})[path] = {"trust_level": "untrusted"}
    return codex


def _only_narrow(workspace: Table) -> None:
    """Without an import, a permission profile opens neither the network nor more folders."""
    workspace.pop("writable_roots", None)
    if workspace.get("network_access"):
        del workspace["network_access"]


def _without_codex(tables: Table) -> Table:
    rest = {key: value for key, value in tables.items() if key not in _ONLY_IN_CODEX}
    if variables := rest.get("shell_environment_policy"):
        rest["shell_environment_policy"] = {
            key: value for key, value in variables.items() if key not in _VARIABLE_KEYS
        }
    return rest

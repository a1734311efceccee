"""Claude Code's settings.json as hostd's settings, rules and hooks. Pure."""

import re
from pathlib import Path

from hostd.gate.known_secrets import holds_secret
from hostd.translation.plan import ImportPlan, Table, dotted, is_off, table_at, texts_at

from . import permissions, sandbox

_DECISIONS = ("deny", "ask", "allow")
_READ = (
    "permissions",
    "sandbox",
    "hooks",
    "disableAllHooks",
    "env",
    "autoMemoryEnabled",
    "skillOverrides",
    "ignorePatterns",
    "allowedMcpServers",
    "deniedMcpServers",
    "disabledMcpjsonServers",
)
# These sound like restrictions, but only concern Claude Code's own modes and dialogs.
_HARMLESS = (
    *("skipDangerousModePermissionPrompt", "skipAutoPermissionPrompt", "autoMode"),
    *("disableBypassPermissionsMode", "disableAutoMode", "enabledPlugins", "allowedTools"),
    *("permissionExplainerEnabled", "allowAllClaudeAiMcps", "sshHostAllowlist"),
    *("allowedHttpHookUrls", "httpHookAllowedEnvVars", "allowedChannelPlugins"),
    *("blockedMarketplaces", "extraKnownMarketplaces", "pluginConfigs"),
)
_OWN_VARIABLE = re.compile(r"ANTHROPIC_|CLAUDE_|OTEL_")


def translate(claude: Table, home: Path) -> ImportPlan:
    """The plan for the settings.json in `home`."""
    plan, given = ImportPlan(), table_at(claude, "permissions")
    for decision in _DECISIONS:
        for entry in texts_at(given, decision):
            permissions.add(entry, decision, home, plan)
    for pattern in texts_at(claude, "ignorePatterns"):
        permissions.add(f"Read({pattern})", "deny", home, plan)
    mode = str(given.get("defaultMode") or "default").strip().lower()
    if mode == "bypasspermissions" and (given | claude).get("disableBypassPermissionsMode"):
        mode = "default"
    _mode(mode, plan)
    sandbox.add(table_at(claude, "sandbox"), texts_at(given, "additionalDirectories"), home, plan)
    _servers(claude, plan)
    if claude.get("disableAllHooks") is True:
        plan.note("dropped", "hooks", "they are switched off in Claude Code")
    else:
        plan.add_hooks("hooks", table_at(claude, "hooks"))
    no_memory = table_at(claude, "env").get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", False)
    if is_off(claude.get("autoMemoryEnabled")) or not is_off(no_memory):
        plan.set("plugins.memory.enabled", False)
    if not is_off(table_at(claude, "env").get("CLAUDE_CODE_SKIP_PROMPT_HISTORY", False)):
        plan.set("history.persistence", "none")
    skills = table_at(claude, "skillOverrides")
    if off := [name for name, state in skills.items() if state not in ("on", "name-only")]:
        plan.set("plugins.skills.disabled", off)
    _variables(table_at(claude, "env"), plan)
    _other_keys(claude, plan)
    return plan


def _other_keys(claude: Table, plan: ImportPlan) -> None:
    given = table_at(claude, "permissions")
    unread = {dotted(key): value for key, value in claude.items() if key not in _READ}
    read = (*_DECISIONS, "defaultMode", "additionalDirectories")
    unread |= {dotted("permissions", k): value for k, value in given.items() if k not in read}
    for key, value in unread.items():
        if key.removeprefix("permissions.") in _HARMLESS:
            plan.note("dropped", key, "hostd has no such setting")
        elif key == "agent":
            plan.no_equal(key, "deny", "only `--agent NAME` limits a session to an agent's tools")
        elif key == "cleanupPeriodDays":
            plan.note("dropped", key, "to delete old sessions, set [retention] in policy.toml")
        elif key.startswith("permissions."):
            plan.no_equal(key, "deny", "it is not known")
        else:
            plan.unknown(key, value)


def inherited(claude: Table) -> Table:
    """The user's settings that a project's can replace. Its lists only add to the user's."""
    switches = {
        "permissions": ("defaultMode", "disableBypassPermissionsMode"),
        "sandbox": ("enabled", "autoAllowBashIfSandboxed"),
    }
    return {
        section: {key: value for key, value in table_at(claude, section).items() if key in keys}
        for section, keys in switches.items()
    }


def combined(base: Table, over: Table) -> Table:
    """One settings file over another. Lists are joined."""
    both = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(both.get(key), dict):
            both[key] = combined(both[key], value)
        elif isinstance(value, list) and isinstance(both.get(key), list):
            both[key] = [*both[key], *value]
        else:
            both[key] = value
    return both


def under(managed: Table, own: Table) -> Table:
    """A user's settings under an administrator's, whose hooks the user cannot switch off."""
    if managed.get("hooks") and own.get("disableAllHooks") is True:
        own = {key: value for key, value in own.items() if key not in ("hooks", "disableAllHooks")}
    return combined(own, managed)


def may_start(claude: Table, server: str) -> bool:
    """Whether the lists of servers surely allow this one. Only entries with a name are compared."""
    denied = [entry.get("serverName", server) for entry in claude.get("deniedMcpServers") or ()]
    allowed = claude.get("allowedMcpServers")
    names = None if allowed is None else [entry.get("serverName") for entry in allowed]
    return server not in denied and (names is None or (server in names and None not in names))


def _servers(claude: Table, plan: ImportPlan) -> None:
    denied = [entry.get("serverName") for entry in claude.get("deniedMcpServers") or ()]
    for name in (*filter(None, denied), *texts_at(claude, "disabledMcpjsonServers")):
        plan.rule("disabled MCP servers", "deny", tool=f"{permissions.server_pattern(name)}.*")


def _mode(mode: str, plan: ImportPlan) -> None:
    """Claude Code asks about whatever no entry allows, unless its mode says otherwise."""
    if mode == "bypasspermissions":
        plan.note("tightened", "permissions.defaultMode", "commands run in the sandbox")
        return
    plan.set("approval_policy", "untrusted")
    if mode == "acceptedits":
        plan.rule("permissions.defaultMode", "allow", tool="apply_patch")
    elif mode == "plan":
        plan.set("sandbox_mode", "read-only")
    elif mode == "dontask":
        plan.set("allow_approvals", False)
    elif mode not in ("default", "manual"):
        plan.note("tightened", "permissions.defaultMode", "you are asked about what no rule allows")


def _variables(env: Table, plan: ImportPlan) -> None:
    kept = {}
    for name, value in env.items():
        if _OWN_VARIABLE.match(name) or holds_secret(name, str(value)) or "$" in str(value):
            why = "it is Claude Code's own, looks secret, or names another variable"
            plan.note("dropped", dotted("env", name), why)
        else:
            kept[name] = str(value)
    if kept:
        plan.set("shell_environment_policy.set", kept)

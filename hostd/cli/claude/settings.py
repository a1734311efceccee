"""Claude Code's settings.json as hostd's settings, rules and hooks. Pure."""

import re
from pathlib import Path

from hostd.cli.imports.plan import COMMAND_TOOLS, Plan, Table, dotted, is_off, table_at, texts_at
from hostd.gate.known_secrets import holds_secret

from . import permissions

_DECISIONS = ("deny", "ask", "allow")
_READ = (
    "permissions",
    "sandbox",
    "hooks",
    "disableAllHooks",
    "env",
    "autoMemoryEnabled",
    "skillOverrides",
)
# These sound like restrictions, but only concern Claude Code's own modes and dialogs.
_HARMLESS = (
    *("skipDangerousModePermissionPrompt", "skipAutoPermissionPrompt", "autoMode"),
    *("disableBypassPermissionsMode", "disableAutoMode", "enabledPlugins", "allowedTools"),
)
_OWN_VARIABLE = re.compile(r"ANTHROPIC_|CLAUDE_|OTEL_")


def translate(claude: Table, home: Path) -> Plan:
    """The plan for the settings.json in `home`."""
    plan, given = Plan(), table_at(claude, "permissions")
    for decision in _DECISIONS:
        for entry in texts_at(given, decision):
            permissions.add(entry, decision, home, plan)
    _mode(str(given.get("defaultMode") or "default").strip().lower(), plan)
    _sandbox(table_at(claude, "sandbox"), texts_at(given, "additionalDirectories"), plan)
    if claude.get("disableAllHooks") is True:
        plan.note("dropped", "hooks", "they are switched off in Claude Code")
    else:
        plan.add_hooks("hooks", table_at(claude, "hooks"))
    no_memory = table_at(claude, "env").get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", False)
    if is_off(claude.get("autoMemoryEnabled")) or not is_off(no_memory):
        plan.set("plugins.memory.enabled", False)
    skills = table_at(claude, "skillOverrides")
    if off := [name for name, state in skills.items() if state not in ("on", "name-only")]:
        plan.set("plugins.skills.disabled", off)
    _variables(table_at(claude, "env"), plan)
    unread = {dotted(key): value for key, value in claude.items() if key not in _READ}
    read = (*_DECISIONS, "defaultMode", "additionalDirectories")
    unread |= {dotted("permissions", k): value for k, value in given.items() if k not in read}
    for key, value in unread.items():
        if key.removeprefix("permissions.") in _HARMLESS:
            plan.note("dropped", key, "hostd has no such setting")
        elif key.startswith("permissions."):
            plan.no_equal(key, "deny", "it is not known")
        else:
            plan.unknown(key, value)
    return plan


def _mode(mode: str, plan: Plan) -> None:
    """Claude Code asks about whatever no entry allows, unless its mode says otherwise."""
    if mode == "bypasspermissions":
        plan.note("tightened", "permissions.defaultMode", "commands run in the sandbox")
        return
    plan.set("approval_policy", "untrusted")
    if mode == "acceptedits":
        plan.rule("permissions.defaultMode", "allow", tool="apply_patch")
    elif mode == "plan":
        plan.set("sandbox_mode", "read-only")
    elif mode != "default":
        plan.note("dropped", "permissions.defaultMode", "you are asked about what no rule allows")


def _sandbox(sandbox: Table, folders: list[str], plan: Plan) -> None:
    files, network = table_at(sandbox, "filesystem"), table_at(sandbox, "network")
    for key, access in (("denyRead", "read"), ("denyWrite", "write")):
        for path in map(_absolute, texts_at(files, key)):
            plan.rule("sandbox.filesystem", "deny", path=path, access=access)
            if re.search(r"[*?[]", path.removesuffix("/**")):
                plan.no_equal(f"sandbox.filesystem.{key}", "deny", f"{path} has a wildcard")
    if roots := [*folders, *map(_absolute, texts_at(files, "allowWrite"))]:
        plan.set("sandbox_workspace_write.writable_roots", roots)
    for key, decision in (("deniedDomains", "deny"), ("allowedDomains", "allow")):
        for host in texts_at(network, key):
            plan.rule("sandbox.network", decision, host=host)
    if sandbox.get("enabled") is True and not is_off(sandbox.get("autoAllowBashIfSandboxed")):
        for tool in COMMAND_TOOLS:
            plan.rule("sandbox.enabled", "allow", tool=tool)
    if is_off(sandbox.get("allowUnsandboxedCommands")):
        why = "a command can leave the sandbox if you approve that; an administrator can forbid it"
        plan.note("dropped", "sandbox.allowUnsandboxedCommands", why)
    if "credentials" in sandbox:
        plan.no_equal("sandbox.credentials", "deny", "hostd has its own list of secrets")
    read = {"filesystem", "network", "enabled", "autoAllowBashIfSandboxed", "credentials"}
    for key in sorted(sandbox.keys() - read - {"allowUnsandboxedCommands"}):
        plan.note("dropped", dotted("sandbox", key), "hostd's sandbox has no such exception")


def _absolute(path: str) -> str:
    return re.sub(r"^//", "/", path)


def _variables(env: Table, plan: Plan) -> None:
    kept = {}
    for name, value in env.items():
        if _OWN_VARIABLE.match(name) or holds_secret(name, str(value)) or "$" in str(value):
            why = "it is Claude Code's own, looks secret, or names another variable"
            plan.note("dropped", dotted("env", name), why)
        else:
            kept[name] = str(value)
    if kept:
        plan.set("shell_environment_policy.set", kept)

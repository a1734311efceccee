"""The table `sandbox` of Claude Code's settings, as hostd's settings and rules. Pure."""

import re
from pathlib import Path

from hostd.translation.plan import (
    COMMAND_TOOLS,
    ImportPlan,
    Table,
    dotted,
    is_off,
    table_at,
    texts_at,
)

_PROXY_PORTS = ("httpProxyPort", "socksProxyPort")
# For each table, the keys that are carried over, and those that restrict nothing.
_KEYS = {
    (): (
        """enabled autoAllowBashIfSandboxed allowUnsandboxedCommands failIfUnavailable filesystem
        network credentials""",
        """excludedCommands ignoreViolations enableWeakerNestedSandbox enableWeakerNetworkIsolation
        allowAppleEvents enabledPlatforms ripgrep bwrapPath socatPath""",
    ),
    ("filesystem",): (
        "denyRead denyWrite allowWrite",
        "allowRead allowManagedReadPathsOnly disabled",
    ),
    ("network",): (
        """allowedDomains deniedDomains strictAllowlist allowManagedDomainsOnly httpProxyPort
        socksProxyPort""",
        "allowUnixSockets allowAllUnixSockets allowLocalBinding allowMachLookup tlsTerminate",
    ),
    ("credentials",): ("files envVars", "allowPlaintextInject"),
}


def add(sandbox: Table, folders: list[str], home: Path, plan: ImportPlan) -> None:
    """Add the sandbox's settings to the plan. `folders` are further folders to write."""
    _files(sandbox, folders, home, plan)
    _network(table_at(sandbox, "network"), plan)
    if names := [each["name"] for each in table_at(sandbox, "credentials").get("envVars", ())]:
        plan.set("shell_environment_policy.exclude", names)
    if sandbox.get("enabled") is True and not is_off(sandbox.get("autoAllowBashIfSandboxed")):
        for tool in COMMAND_TOOLS:
            plan.rule("sandbox.enabled", "allow", tool=tool)
    if is_off(sandbox.get("allowUnsandboxedCommands")):
        plan.set("allow_escalation", False)
    elif _is_on(sandbox.get("failIfUnavailable")):
        plan.set("allow_escalation", False)
        plan.note("tightened", "sandbox.failIfUnavailable", "no command ever leaves the sandbox")
    for path, (carried, harmless) in _KEYS.items():
        for key in sorted(table_at(sandbox, *path).keys() - carried.split()):
            name = dotted("sandbox", *path, key)
            if key in harmless.split():
                plan.note("dropped", name, "hostd's sandbox has no such exception")
            else:
                plan.no_equal(name, "deny", "it is not known, and may restrict something")


def _files(sandbox: Table, folders: list[str], home: Path, plan: ImportPlan) -> None:
    files = table_at(sandbox, "filesystem")
    secrets = [each["path"] for each in table_at(sandbox, "credentials").get("files", ())]
    denied = {"read": texts_at(files, "denyRead") + secrets, "write": texts_at(files, "denyWrite")}
    for access, paths in denied.items():
        for path in paths:
            # Versions differ on whether `/a` is absolute, or lies beside the settings.
            beside = [f"{home}{path}"] if re.match(r"/[^/]", path) else []
            for meaning in (_absolute(path), *beside):
                plan.rule("sandbox.filesystem", "deny", path=meaning, access=access)
            if re.search(r"[*?[]", path.removesuffix("/**")):
                why = f"the sandbox cannot hide the pattern {path}"
                plan.no_equal("sandbox.filesystem", "deny", why)
    if roots := list(map(_absolute, [*folders, *texts_at(files, "allowWrite")])):
        plan.set("sandbox_workspace_write.writable_roots", roots)


def _network(network: Table, plan: ImportPlan) -> None:
    for host in texts_at(network, "deniedDomains"):
        plan.rule("sandbox.network", "deny", host=host)
    for host in texts_at(network, "allowedDomains"):
        plan.rule("sandbox.network", "allow", host=host)
    managed = _is_on(network.get("allowManagedDomainsOnly"))
    if managed or _is_on(network.get("strictAllowlist")):
        plan.set("sandbox_workspace_write.other_hosts", "deny")
    if managed or any(map(network.get, _PROXY_PORTS)):
        for origin, rules in plan.rules.items():
            plan.rules[origin] = [r for r in rules if r["decision"] != "allow" or "host" not in r]
        plan.set("sandbox_workspace_write.network_access", False)
        why = "another proxy or list decides about hosts, so none is allowed here"
        plan.note("tightened", "sandbox.network", why)


def _is_on(value: object) -> bool:
    return value is not None and not is_off(value)


def _absolute(path: str) -> str:
    return re.sub(r"^//", "/", path)

"""Codex's sandbox, permission profiles and network proxy, as hostd's settings and rules. Pure."""

import re
from collections.abc import Iterator

from hostd.config.overrides import merged
from hostd.translation.plan import ImportPlan, Table, dotted, is_off, table_at, texts_at

_MODES = ("read-only", "workspace-write", "danger-full-access")
_BUILT_IN = dict(zip((":read-only", ":workspace", ":danger-full-access"), _MODES, strict=True))
_WORKSPACE = (":workspace_roots", ":project_roots", ":cwd")
_SEPARATE = (":tmpdir", ":slash_tmp")  # a session has its own
_NARROWS_REQUESTS = ("mitm", "mitm_hooks", "credentials")


def translate(codex: Table, plan: ImportPlan) -> None:
    """Add to the plan what commands may read, write and reach."""
    workspace = table_at(codex, "sandbox_workspace_write")
    mode, roots = codex.get("sandbox_mode"), texts_at(workspace, "writable_roots")
    if mode is not None and mode not in _MODES:
        plan.note("tightened", "sandbox_mode", f"{mode!r} is not known, so it is read-only")
        mode = "read-only"

    feature = table_at(codex, "features").get("network_proxy", False)
    proxy = None if is_off(feature) else feature if isinstance(feature, dict) else {}
    origin, online = "features.network_proxy", workspace.get("network_access") is True
    if name := codex.get("default_permissions"):
        origin = dotted("permissions", name)
        base, profile = _inherited(table_at(codex, "permissions"), name)
        own_mode, roots = _files(base, table_at(profile, "filesystem"), origin, plan)
        mode = min(own_mode, mode or own_mode, key=_MODES.index)
        if profile.get("credentials"):
            plan.no_equal(f"{origin}.credentials", "deny", "hostd has its own list of secrets")
        network = table_at(profile, "network")
        online = network.get("enabled") is True
        if network.keys() - {"enabled"}:
            proxy = merged(proxy or {}, network)
    elif "permissions" in codex:
        plan.note("dropped", "permissions", "no default_permissions selects one")

    if mode:
        plan.set("sandbox_mode", mode)
    if roots:
        plan.set("sandbox_workspace_write.writable_roots", roots)
    if online or "network_access" in workspace:
        plan.set("sandbox_workspace_write.network_access", online and proxy is None)
    if proxy is not None:
        _hosts(proxy, origin, plan, online=online and mode != "read-only")


def _inherited(profiles: Table, name: str) -> tuple[str | None, Table]:
    """A permission profile with all that it extends, and the built-in one at the bottom."""
    profile: Table = {}
    seen: set[str] = set()
    while name and name not in _BUILT_IN:
        if name in seen or name not in profiles:
            raise ValueError(f"The permission profile {name} is missing, or extends itself.")
        seen.add(name)
        own = table_at(profiles, name)
        profile, name = merged(own, profile), own.get("extends", "")
    return _BUILT_IN.get(name), profile


def _files(base: str | None, table: Table, origin: str, plan: ImportPlan) -> tuple[str, list[str]]:
    """Add the rules on paths. Return the sandbox mode, and the further writable folders."""
    entries = dict(_paths(table))
    roots = [p for p, access in entries.items() if access == "write" and p.startswith(("/", "~"))]
    everything = entries.pop(":root", entries.pop("/", "read" if base else "deny"))
    if everything not in ("read", "write"):
        plan.no_equal(origin, "deny", "hostd cannot limit reading to a list of folders")
        for tool in ("read_file", "view_image"):
            plan.rule(origin, "ask", tool=tool)
    own = entries.get(".")
    mode = {None: base or "read-only", "write": "workspace-write"}.get(own, "read-only")
    for path, access in entries.items():
        if path.startswith(":") and not path.startswith(_SEPARATE) and access in ("deny", "none"):
            plan.no_equal(origin, "deny", f"{path} is not known")
        if path.startswith(":") or access == "write" or (path, access) == (".", "read"):
            continue
        relative = not path.startswith(("/", "~"))
        if access != "read":
            plan.rule(origin, "deny", path=path)
            if re.search(r"[*?[]", path.removesuffix("/**")):
                plan.no_equal(origin, "deny", f"the sandbox cannot hide the pattern {path}")
        elif relative or base or any(path.startswith(root) for root in roots):
            plan.rule(origin, "deny", path=f"./{path}" if relative else path, access="write")
    return mode, roots


def _paths(table: Table) -> Iterator[tuple[str, str]]:
    """Yield each path with its access. A path in the workspace is relative."""
    for key, value in table.items():
        if key != "glob_scan_max_depth":
            for below, access in (value if isinstance(value, dict) else {".": value}).items():
                whole = key if below == "." else f"{key}/{below}"
                yield below if key in _WORKSPACE else whole, str(access).lower()


def _hosts(proxy: Table, origin: str, plan: ImportPlan, *, online: bool) -> None:
    domains = dict.fromkeys(texts_at(proxy, "allowed_domains"), "allow")
    domains |= table_at(proxy, "domains")
    domains |= dict.fromkeys(texts_at(proxy, "denied_domains"), "deny")
    narrowed = proxy.get("mode", "full") != "full" or any(map(proxy.get, _NARROWS_REQUESTS))
    if narrowed:
        plan.note("tightened", origin, "it limits single requests, so every host asks first")
    elif online and not any(decision == "allow" for decision in domains.values()):
        plan.note("tightened", origin, "it allows no domain, so every host asks first")
    for pattern, decision in domains.items():
        apex = pattern.removeprefix("**.")
        for host in [pattern] if apex == pattern else [apex, f"*.{apex}"]:
            spelled = f"[{host}]" if host.count(":") > 1 and "[" not in host else host
            if decision != "allow":
                plan.rule(origin, "deny", host=spelled)
            elif online and not narrowed:
                plan.rule(origin, "allow", host=spelled)

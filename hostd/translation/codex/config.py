"""Codex's config.toml as hostd's settings, rules and hooks. Pure."""

import re
from glob import escape

from hostd.config.overrides import merged
from hostd.config.schema import Config, ProviderConfig
from hostd.translation.plan import (
    ACTING_TOOLS,
    COMMAND_TOOLS,
    ImportPlan,
    Table,
    dotted,
    is_off,
    table_at,
    texts_at,
)

from . import keys, permissions

# The tools that are denied when a switch is off.
_SWITCHES = {
    ("features", "shell_tool"): COMMAND_TOOLS,
    ("features", "view_image"): ("view_image",),
    ("features", "web_search"): ("web_search",),
    ("features", "web_search_request"): ("web_search",),
    ("features", "multi_agent"): ("spawn_agents",),
    ("features", "collab"): ("spawn_agents",),
    ("tools", "web_search"): ("web_search",),
    ("tools", "view_image"): ("view_image",),
    ("tools", "update_plan"): ("update_plan",),
    ("tools", "experimental_request_user_input"): ("ask_user",),
    ("agents", "enabled"): ("spawn_agents",),
    ("skills", "include_instructions"): ("skill",),
}
_MEMORY_SWITCHES = (
    ("features", "memories"),
    ("memories", "use_memories"),
    ("memories", "generate_memories"),
)
_SUB_AGENT_LIMITS: dict[str, list[tuple[str, ...]]] = {
    "max_depth": [("agents", "max_depth")],
    "max_running": [
        ("agents", "max_threads"),
        ("agents", "max_concurrent_threads_per_session"),
        ("features", "multi_agent_v2", "max_concurrent_threads_per_session"),
    ],
}
# A key that is not known in one of these tables is taken for a restriction, whatever its name.
_GUARDING_TABLES = {"permissions", "network_proxy"}
_SECRET_NAMES = ["*KEY*", "*SECRET*", "*TOKEN*"]
_THE_USERS = ("model_provider", "model_providers", "profile", "profiles", "projects", "hooks")
_FOR_ALL_SESSIONS = ("mcp_servers", "plugins", "profile")


def translate(codex: Table) -> ImportPlan:
    """The plan for a whole config.toml, with its profiles."""
    base = {key: value for key, value in codex.items() if key != "profiles"}
    plan = _translate(base)
    for name in table_at(codex, "profiles"):
        own = _translate(merged(base, table_at(codex, "profiles", name)))
        plan.settings.setdefault("profiles", {})[name] = _profile(name, own, plan)
    return plan


def for_project(users: Table, project: Table) -> Table:
    """The config in a project, less its hooks and what Codex takes only from the user."""
    return merged(users, {key: value for key, value in project.items() if key not in _THE_USERS})


def provider(settings: Table) -> object:
    """Return the provider in force, taking the selected profile into account."""
    profile = table_at(settings, "profiles", str(settings.get("profile")))
    return (settings | profile).get("model_provider")


def is_trusted(codex: Table, path: str) -> bool:
    """Whether the user trusts this project in Codex."""
    return bool(table_at(codex, "projects", path).get("trust_level") == "trusted")


def add_hooks(codex: Table, origin: str, events: Table, plan: ImportPlan) -> None:
    """Add the hooks of one file, less those that are switched off."""
    features = table_at(codex, "features")
    if events and is_off(features.get("hooks", features.get("codex_hooks"))):
        plan.note("dropped", origin, "hooks are switched off in Codex")
        return
    off = [key for key, state in table_at(codex, "hooks", "state").items() if is_off(state)]
    for event, groups in events.items():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", event).lower()
        for number, group in enumerate(groups if event != "state" else ()):
            handlers = [
                handler
                for place, handler in enumerate(group["hooks"])
                if not any(key.endswith(f"{origin}:{name}:{number}:{place}") for key in off)
            ]
            plan.add_hooks(origin, {event: [group | {"hooks": handlers}]})


def _translate(codex: Table) -> ImportPlan:
    plan = ImportPlan({"model_provider": "openai"})  # hostd would guess it, and might guess another
    for key, value in codex.items():
        if key in keys.SAME:
            plan.settings[key] = value
    _other_keys(codex, plan)
    permissions.translate(codex, plan)
    for part in (_providers, _approvals, _variables, _tools, _sub_agents, _search, _servers):
        part(codex, plan)
    add_hooks(codex, "config.toml", table_at(codex, "hooks"), plan)
    if notify := texts_at(codex, "notify"):
        plan.set("plugins.hooks.notify", notify)
    skills = table_at(codex, "skills").get("config", ())
    if disabled := [skill.get("path") or skill["name"] for skill in skills if is_off(skill)]:
        plan.set("plugins.skills.disabled", disabled)
    if codex.get("forced_login_method") == "chatgpt" or codex.get("forced_chatgpt_workspace_id"):
        plan.set("runtime", "codex")
    if codex.get("forced_chatgpt_workspace_id"):
        plan.note("dropped", "forced_chatgpt_workspace_id", "Codex's login is used as it is")
    plan.settle()
    return plan


def _profile(name: str, own: ImportPlan, base: ImportPlan) -> Table:
    """The table `[profiles.NAME]`: how the plan with that profile differs from the one without."""
    origin = dotted("profiles", name)
    table = {k: v for k, v in own.settings.items() if v != base.settings.get(k)}
    for key in ("sandbox_workspace_write", "shell_environment_policy"):
        lost = table_at(base.settings, key).keys() - table_at(own.settings, key).keys()
        if lost:  # or the profile would inherit what it does not have
            defaults = getattr(Config(), key).model_dump(include=lost)
            table[key] = defaults | table_at(own.settings, key)
    rules = own.restrictions_beyond(base)
    if own.incomplete and not base.incomplete:  # policy.toml may allow commands
        rules += [{"tool": tool, "decision": "ask"} for tool in COMMAND_TOOLS]
    for server, entry in table_at(table, "mcp_servers").items():
        if entry != table_at(base.settings, "mcp_servers").get(server):
            rules.append({"tool": f"{escape(server)}.*", "decision": "deny"})
            base.note("tightened", origin, f"it changes the server {server}, so it cannot use it")
    if "plugins" in table or own.hooks != base.hooks:
        tools = (*ACTING_TOOLS, "skill", "spawn_agents")
        rules += [{"tool": tool, "decision": "ask"} for tool in tools]
        why = "it cannot have its own hooks, skills, memory or sub-agent limits, so more asks first"
        base.note("tightened", origin, why)
    base.notes += [n._replace(what=f"{origin}.{n.what}") for n in own.notes if n not in base.notes]
    table = {key: value for key, value in table.items() if key not in _FOR_ALL_SESSIONS}
    return table | ({"rules": rules} if rules else {})


def _other_keys(codex: Table, plan: ImportPlan) -> None:
    unused: dict[str, list[str]] = {}
    for path, value, harmless in keys.not_carried(codex):
        *above, key = path
        if harmless and not above:
            plan.note("dropped", key, keys.DROPPED[key])
        elif harmless:
            unused.setdefault(dotted(*above), []).append(key)
        elif above and key in keys.KNOWN:
            plan.note("dropped", dotted(*path), "Codex ignores it in that table")
        elif _GUARDING_TABLES.intersection(above):
            plan.no_equal(dotted(*path), "deny", "it is not known, and may restrict something")
        else:
            plan.unknown(dotted(*path), value)
    for table, names in unused.items():
        plan.note("dropped", f"in {table}", f"hostd has no {', '.join(names)}")


def _providers(codex: Table, plan: ImportPlan) -> None:
    kept = {}
    for name in table_at(codex, "model_providers"):
        given = table_at(codex, "model_providers", name)
        kept[name] = {k: v for k, v in given.items() if k in ProviderConfig.model_fields}
    if kept:
        plan.set("model_providers", kept)


def _approvals(codex: Table, plan: ImportPlan) -> None:
    if (policy := codex.get("approval_policy")) is not None:
        try:
            read = Config.model_validate({"approval_policy": policy})
        except ValueError:
            plan.no_equal("approval_policy", "deny", f"{policy!r} is not known")
        else:
            plan.set("approval_policy", policy)
            if read.rules:
                why = "it rejects some requests, so all are rejected, also for MCP tools"
                plan.note("tightened", "approval_policy", why)
    for path in table_at(codex, "projects"):
        if is_trusted(codex, path):
            plan.settings.setdefault("projects", {})[path] = {"trust_level": "trusted"}
        elif path.startswith(("/", "~")):
            for tool in ACTING_TOOLS:
                plan.rule(dotted("projects", path), "ask", tool=tool, project=path)


def _variables(codex: Table, plan: ImportPlan) -> None:
    given = table_at(codex, "shell_environment_policy")
    policy: Table = {key: given[key] for key in ("inherit", "set") if key in given}
    lists = {key: [*texts_at(given, key)] for key in ("exclude", "include_only")}
    for pattern, action in table_at(given, "filters").items():
        lists["include_only" if action == "include" else "exclude"].append(pattern)
    if is_off(given.get("ignore_default_excludes")):
        lists["exclude"] += _SECRET_NAMES
    if policy.get("inherit", "all") not in ("all", "core", "none"):
        plan.note("tightened", "shell_environment_policy.inherit", "it is not known, so it is none")
        policy["inherit"] = "none"
    if policy := policy | {key: names for key, names in lists.items() if names}:
        plan.set("shell_environment_policy", policy)


def _tools(codex: Table, plan: ImportPlan) -> None:
    for (section, key), tools in _SWITCHES.items():
        for tool in tools if is_off(table_at(codex, section).get(key)) else ():
            plan.rule(dotted(section, key), "deny", tool=tool)
    features, memories = table_at(codex, "features"), table_at(codex, "memories")
    if any(is_off(table_at(codex, section).get(key)) for section, key in _MEMORY_SWITCHES):
        plan.set("plugins.memory.enabled", False)
    elif memories.get("disable_on_external_context") is True:
        plan.set("plugins.memory.enabled", False)
        plan.note("tightened", "memories.disable_on_external_context", "memory is off altogether")
    if features.get("write_stdin_approval") is True:
        plan.rule("features.write_stdin_approval", "ask", tool="background_write")
    if features.get("skip_host_skill_discovery") is True:
        plan.rule("features.skip_host_skill_discovery", "deny", tool="skill")
    if not is_off(features.get("rollout_budget", False)):
        plan.no_equal("features.rollout_budget", "deny", "hostd's budgets are for a turn or a day")


def _sub_agents(codex: Table, plan: ImportPlan) -> None:
    for ours, paths in _SUB_AGENT_LIMITS.items():
        limits = []
        for path in paths:
            table = table_at(codex, *path[:-2]).get(path[-2])
            if isinstance(table, dict) and path[-1] in table:
                if type(limit := table[path[-1]]) is not int or limit < 0:
                    raise ValueError(f"{dotted(*path)} must be a whole number")
                limits.append(limit)
        if limits:
            plan.set(f"plugins.subagents.{ours}", min(limits))


def _search(codex: Table, plan: ImportPlan) -> None:
    search, mode = table_at(codex, "tools").get("web_search"), codex.get("web_search", "live")
    if isinstance(search, dict) and search.get("allowed_domains"):
        plan.rule("tools.web_search", "deny", tool="web_search")
        plan.note("tightened", "tools.web_search", "a search cannot be limited to domains")
    if "web_search" not in codex and table_at(codex, "features").get("web_search_cached") is True:
        mode = "cached"
    if mode in ("cached", "indexed"):
        plan.rule("web_search", "ask", tool="web_search")
        plan.note("tightened", "web_search", "hostd's search is live, so each one asks first")
    elif mode != "live":
        plan.rule("web_search", "deny", tool="web_search")


def _servers(codex: Table, plan: ImportPlan) -> None:
    for name in table_at(codex, "mcp_servers"):
        origin, entry = dotted("mcp_servers", name), dict(table_at(codex, "mcp_servers", name))
        tools = table_at(entry, "tools")
        modes = {escape(tool): table_at(tools, tool).get("approval_mode") for tool in tools}
        modes["*"] = entry.pop("default_tools_approval_mode", None)
        entry.pop("tools", None)
        for tool, mode in modes.items():
            if mode and (mode != "auto" or modes["*"] == "approve"):
                decision = "allow" if mode == "approve" else "ask"
                plan.rule(f"{origin}.tools", decision, tool=f"{escape(name)}.{tool}")
        place = entry.pop("environment_id", entry.pop("experimental_environment", "local"))
        if place != "local":
            entry["enabled"] = False
            plan.note("tightened", origin, "it runs on another machine, so it is switched off")
        if _is_relative(entry):
            entry["per_workspace"] = True
        plan.settings.setdefault("mcp_servers", {})[name] = entry


def _is_relative(server: Table) -> bool:
    """Whether an entry depends on the session's folder, where Codex starts it."""
    if "cwd" in server:
        return not str(server["cwd"]).startswith(("/", "~"))
    args = server.get("args")
    words = [server.get("command"), *(args if isinstance(args, list) else ())]
    return any(re.match(r"\.\.?(/|$)", str(word)) for word in words)

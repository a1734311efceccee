"""Codex's config.toml as hostd's settings, rules and hooks. Pure."""

import re
from glob import escape

from hostd.cli.imports.plan import COMMAND_TOOLS, Plan, Table, dotted, is_off, table_at, texts_at
from hostd.config.overrides import merged
from hostd.config.schema import Config, ProviderConfig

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
_READ_ELSEWHERE = (
    *(("features", name) for name in ("network_proxy", "hooks", "codex_hooks", "rollout_budget")),
    ("skills", "config"),
)
_SECRET_NAMES = ["*KEY*", "*SECRET*", "*TOKEN*"]
_FOR_ALL_SESSIONS = ("mcp_servers", "plugins", "profile")


def translate(codex: Table) -> Plan:
    """The plan for a whole config.toml, with its profiles."""
    base = {key: value for key, value in codex.items() if key != "profiles"}
    plan = _translate(base)
    for name in table_at(codex, "profiles"):
        own = _translate(merged(base, table_at(codex, "profiles", name)))
        plan.settings.setdefault("profiles", {})[name] = _profile(name, own, plan)
    return plan


def provider(settings: Table) -> object:
    """Return the provider in force, taking the selected profile into account."""
    profile = table_at(settings, "profiles", str(settings.get("profile")))
    return (settings | profile).get("model_provider")


def add_hooks(codex: Table, origin: str, events: Table, plan: Plan) -> None:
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


def _translate(codex: Table) -> Plan:
    plan = Plan({"model_provider": "openai"})  # hostd would guess it, and might guess another
    for key, value in codex.items():
        if key in keys.SAME:
            plan.settings[key] = value
        elif key in keys.DROPPED:
            plan.note("dropped", key, keys.DROPPED[key])
        elif key not in keys.TRANSLATED:
            plan.unknown(dotted(key), value)
    permissions.translate(codex, plan)
    for part in (_providers, _approvals, _variables, _tools, _search, _servers):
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


def _profile(name: str, own: Plan, base: Plan) -> Table:
    """The table `[profiles.NAME]`: how the plan with that profile differs from the one without."""
    origin = dotted("profiles", name)
    table = {k: v for k, v in own.settings.items() if v != base.settings.get(k)}
    for key in ("sandbox_workspace_write", "shell_environment_policy"):
        lost = table_at(base.settings, key).keys() - table_at(own.settings, key).keys()
        if lost:  # or the profile would inherit what it does not have
            defaults = getattr(Config(), key).model_dump(include=lost)
            table[key] = defaults | table_at(own.settings, key)
    ours, theirs = ([r for rules in plan.rules.values() for r in rules] for plan in (own, base))
    rules = [rule for rule in ours if rule not in theirs and rule["decision"] != "allow"]
    rules += [r | {"decision": "ask"} for r in theirs if r not in ours and r["decision"] == "allow"]
    if own.incomplete and not base.incomplete:  # policy.toml may allow commands
        rules += [{"tool": tool, "decision": "ask"} for tool in COMMAND_TOOLS]
    for server, entry in table_at(table, "mcp_servers").items():
        if entry != table_at(base.settings, "mcp_servers").get(server):
            rules.append({"tool": f"{escape(server)}.*", "decision": "deny"})
            base.note("tightened", origin, f"it changes the server {server}, so it cannot use it")
    if "plugins" in table or own.hooks != base.hooks:
        rules += [{"tool": tool, "decision": "ask"} for tool in (*COMMAND_TOOLS, "skill")]
        why = "it cannot have its own hooks, skills or memory, so commands and skills ask first"
        base.note("tightened", origin, why)
    base.notes += [n._replace(what=f"{origin}.{n.what}") for n in own.notes if n not in base.notes]
    table = {key: value for key, value in table.items() if key not in _FOR_ALL_SESSIONS}
    return table | ({"rules": rules} if rules else {})


def _providers(codex: Table, plan: Plan) -> None:
    kept = {}
    for name in table_at(codex, "model_providers"):
        given = table_at(codex, "model_providers", name)
        kept[name] = {k: v for k, v in given.items() if k in ProviderConfig.model_fields}
        for key in sorted(given.keys() - kept[name].keys()):
            plan.note("dropped", dotted("model_providers", name, key), "hostd has no such setting")
    if kept:
        plan.set("model_providers", kept)


def _approvals(codex: Table, plan: Plan) -> None:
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
        if table_at(codex, "projects", path).get("trust_level") == "trusted":
            plan.note("dropped", dotted("projects", path), "trust a project with `hostd trust`")
        elif path.startswith(("/", "~")):
            for tool in (*COMMAND_TOOLS, "apply_patch"):
                plan.rule(dotted("projects", path), "ask", tool=tool, project=path)


def _variables(codex: Table, plan: Plan) -> None:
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
    read = {"inherit", "set", "filters", "ignore_default_excludes", *lists}
    for key in sorted(given.keys() - read):
        plan.note("dropped", dotted("shell_environment_policy", key), "hostd has no such setting")


def _tools(codex: Table, plan: Plan) -> None:
    for section in ("features", "tools", "agents", "skills", "memories"):
        unused = []
        for key, value in table_at(codex, section).items():
            if (path := (section, key)) in _SWITCHES:
                for tool in _SWITCHES[path] if is_off(value) else ():
                    plan.rule(dotted(*path), "deny", tool=tool)
            elif path in _MEMORY_SWITCHES:
                if is_off(value):
                    plan.set("plugins.memory.enabled", False)
            elif path not in _READ_ELSEWHERE:
                unused.append(key)
        if unused:
            plan.note("dropped", section, f"hostd has no {', '.join(unused)}")
    budget = table_at(codex, "features").get("rollout_budget", False)
    if not is_off(budget):
        plan.no_equal("features.rollout_budget", "deny", "hostd's budgets are for a turn or a day")


def _search(codex: Table, plan: Plan) -> None:
    search, mode = table_at(codex, "tools").get("web_search"), codex.get("web_search", "live")
    if isinstance(search, dict) and search.get("allowed_domains"):
        plan.rule("tools.web_search", "deny", tool="web_search")
        plan.note("tightened", "tools.web_search", "a search cannot be limited to domains")
    if mode in ("cached", "indexed"):
        plan.rule("web_search", "ask", tool="web_search")
        plan.note("tightened", "web_search", "hostd's search is live, so each one asks first")
    elif mode != "live":
        plan.rule("web_search", "deny", tool="web_search")


def _servers(codex: Table, plan: Plan) -> None:
    for name in table_at(codex, "mcp_servers"):
        origin, entry = dotted("mcp_servers", name), dict(table_at(codex, "mcp_servers", name))
        tools = table_at(entry, "tools")
        modes = {escape(tool): table_at(tools, tool).get("approval_mode") for tool in tools}
        modes["*"] = entry.pop("default_tools_approval_mode", None)
        entry.pop("tools", None)
        for tool, mode in modes.items():
            if mode not in (None, "auto", "approve"):
                plan.rule(f"{origin}.tools", "ask", tool=f"{escape(name)}.{tool}")
        if "approve" in modes.values():
            plan.note("tightened", f"{origin}.tools", "approve each once more, with `always`")
        place = entry.pop("environment_id", entry.pop("experimental_environment", "local"))
        if place != "local":
            entry["enabled"] = False
            plan.note("tightened", origin, "it runs on another machine, so it is switched off")
        plan.settings.setdefault("mcp_servers", {})[name] = entry

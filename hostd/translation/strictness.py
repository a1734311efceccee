"""Which of two values of a setting restricts more, so that an import keeps the stricter. Pure."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hostd.config.overrides import as_tables, merged
from hostd.config.schema import Config

from .plan import Table, dotted, is_off, table_at

# The values of each setting, the strictest first.
ORDERS: dict[str, tuple[object, ...]] = {
    "sandbox_mode": ("read-only", "workspace-write", "danger-full-access"),
    "approval_policy": ("untrusted", "on-request", "never"),
    "allow_escalation": (False, True),
    "allow_approvals": (False, True),
    "sandbox_workspace_write.network_access": (False, True),
    "sandbox_workspace_write.other_hosts": ("deny", "ask"),
    "shell_environment_policy.inherit": ("none", "core", "all"),
}
_ONLY = "shell_environment_policy.include_only"


def _union(ours: list[Any], theirs: list[Any]) -> list[Any]:
    return ours + [each for each in theirs if each not in ours]


def _common(ours: list[str], theirs: list[str]) -> list[str]:
    return [each for each in ours if each in theirs]


Stricter = Callable[[Any, Any], Any]
_SETTINGS: dict[str, Stricter] = {
    **{key: partial(min, key=order.index) for key, order in ORDERS.items()},
    "history.persistence": min,  # `none` comes before `save-all`
    "history.max_bytes": min,
    "plugins.memory.enabled": min,
    "plugins.subagents.max_depth": min,
    "plugins.subagents.max_running": min,
    "rules": _union,
    "shell_environment_policy.exclude": _union,
    _ONLY: lambda ours, theirs: _common(ours, theirs) if ours else theirs,
}
_OF_A_SERVER: dict[str, Stricter] = {"disabled_tools": _union, "enabled_tools": _common}


def tightenings(ours: Table, theirs: Table) -> Table:
    """The dotted keys to set in hostd's config.toml, so that all of `theirs` restricts it."""
    # A selected profile goes over the rest, on both sides.
    in_force = merged(theirs, table_at(theirs, "profiles", theirs.get("profile", "")))
    selected = ours.get("profile")
    changes = narrowed(ours, theirs if selected == theirs.get("profile") else in_force)
    changes |= dict(_of_servers(ours, theirs))
    ours = merged(ours, as_tables(changes))
    layers: list[tuple[tuple[str, ...], Table]] = []
    for name, profile in table_at(theirs, "profiles").items():
        layers.append((("profiles", name), merged(theirs, profile)))
    for folder, project in table_at(theirs, "projects").items():
        layers.append((("projects", folder, "settings"), project.get("settings", {})))
    if selected:
        layers.append((("profiles", selected), in_force))
    for path, wanted in layers:
        own = narrowed(merged(ours, table_at(ours, *path)), wanted)
        changes |= {f"{dotted(*path)}.{key}": value for key, value in own.items()}
        ours = merged(ours, as_tables(changes))
    return changes


def narrowed(ours: Table, theirs: Table) -> Table:
    """The settings that `theirs` gives a stricter value, by dotted key."""
    present, wanted = _read(ours, exclude_unset=False), _read(theirs, exclude_unset=True)
    changes = {}
    for key, stricter in _SETTINGS.items():
        *above, last = key.split(".")
        old, new = table_at(present, *above).get(last), table_at(wanted, *above).get(last)
        if new not in (None, []) and (value := new if old is None else stricter(old, new)) != old:
            changes[key] = value
    if changes.get(_ONLY) == []:  # which would mean all variables
        del changes[_ONLY]
        if present["shell_environment_policy"]["inherit"] != "none":
            changes["shell_environment_policy.inherit"] = "none"
    rejects = isinstance(theirs.get("approval_policy"), dict) and wanted.get("rules")
    if rejects and present["approval_policy"] != "never" and present["allow_escalation"]:
        changes["allow_escalation"] = False
    return changes


def _read(settings: Table, *, exclude_unset: bool) -> Table:
    tops = {key.partition(".")[0] for key in _SETTINGS}
    config = Config.model_validate({key: settings[key] for key in tops & settings.keys()})
    return config.model_dump(exclude_unset=exclude_unset)


def _of_servers(ours: Table, theirs: Table) -> Iterator[tuple[str, object]]:
    for name, wanted in table_at(theirs, "mcp_servers").items():
        if not (present := table_at(ours, "mcp_servers", name)):
            continue
        if is_off(wanted) and not is_off(present):
            yield dotted("mcp_servers", name, "enabled"), False
        for key, stricter in _OF_A_SERVER.items():
            old, new = present.get(key), wanted.get(key)
            if new is not None and (value := new if old is None else stricter(old, new)) != old:
                yield dotted("mcp_servers", name, key), value

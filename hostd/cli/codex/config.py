"""Codex's config.toml as the settings that hostd has. Pure."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from hostd.config.schema import Config, ProviderConfig, ShellEnvironmentPolicy, WorkspaceWrite

Table = dict[str, Any]

MODEL_KEYS = ("model", "model_provider", "profile")

_BY_NAME = ("model_providers", "mcp_servers", "profiles")
_UNKNOWN = "hostd has no such setting"
_WHY_NOT = {
    "projects": "trust a project with `hostd trust`",
    "plugins": "Codex's plugins do not run here",
    "default_permissions": "choose a sandbox_mode",
    "permissions": "write rules on paths and hosts in policy.toml",
}


def translate(codex: Table) -> tuple[Table, dict[str, str]]:
    """The settings, and why each other key is dropped."""
    dropped: dict[str, str] = {}
    codex = {"model_provider": "openai"} | codex  # hostd would guess it, and might guess another
    return _settings(codex, (), dropped), dropped


def entries(settings: Table) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each key to set, with its value. `profile` comes last, after the profiles exist."""
    for key in sorted(settings, key=lambda key: key == "profile"):
        if key in _BY_NAME and isinstance(settings[key], dict):
            yield from (((key, name), value) for name, value in settings[key].items())
        else:
            yield (key,), settings[key]


def provider(settings: Table) -> object:
    """Return the provider in force, taking the selected profile into account."""
    profiles = settings.get("profiles")
    profile = profiles.get(str(settings.get("profile"))) if isinstance(profiles, dict) else None
    return (settings | profile if isinstance(profile, dict) else settings).get("model_provider")


def dotted(path: tuple[str, ...]) -> str:
    """Join a path into a dotted TOML key, quoting the parts that need it."""
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part, re.ASCII) else json.dumps(part, ensure_ascii=False)
        for part in path
    )


def _settings(table: Any, path: tuple[str, ...], dropped: dict[str, str]) -> Any:
    kept = _only(table, Config.model_fields.keys() - _WHY_NOT.keys(), path, dropped)
    for key, value in kept.items() if isinstance(kept, dict) else ():
        if key == "sandbox_workspace_write":
            kept[key] = _only(value, WorkspaceWrite.model_fields, (*path, key), dropped)
        elif key == "shell_environment_policy":
            kept[key] = _only(value, ShellEnvironmentPolicy.model_fields, (*path, key), dropped)
        elif key == "model_providers" and isinstance(value, dict):
            known = ProviderConfig.model_fields
            kept[key] = {n: _only(v, known, (*path, key, n), dropped) for n, v in value.items()}
        elif key == "profiles" and isinstance(value, dict):
            kept[key] = {n: _settings(v, (*path, key, n), dropped) for n, v in value.items()}
    return kept


def _only(
    table: Any, known: Collection[str], path: tuple[str, ...], dropped: dict[str, str]
) -> Any:
    if not isinstance(table, dict):
        return table  # the Host refuses it, and says why
    dropped |= {dotted((*path, k)): _WHY_NOT.get(k, _UNKNOWN) for k in table if k not in known}
    return {key: value for key, value in table.items() if key in known}

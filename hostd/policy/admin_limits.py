"""What the administrator requires and allows. Each check raises `Forbidden`, naming the file."""

import shlex
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from runtime_bridge import ModelRoute

from .layers import EffectivePolicy, Forbidden
from .patterns import host_matches, path_matches, url_within

T = TypeVar("T", bound=str)


def admit_choice(policy: EffectivePolicy, key: str, value: str) -> None:
    """`key` is `approval_policies`, `sandbox_modes` or `runtimes`."""
    _admit(policy, key, value, lambda entry: entry == value)
    if value == "danger-full-access" and key == "sandbox_modes":
        admit_unconfined(policy)


def permitted(policy: EffectivePolicy, key: str, default: T) -> T:
    """A default, or if that is forbidden the first allowed value, so that a session can start."""
    listed = [entry for _, allowed in policy.allowed for entry in getattr(allowed, key) or ()]
    confined = ["workspace-write"] if key == "sandbox_modes" else []
    for value in (default, *listed, *confined):
        try:
            admit_choice(policy, key, value)
        except Forbidden:
            continue
        return value  # type: ignore[return-value]
    return default


def admit_unconfined(policy: EffectivePolicy) -> None:
    requiring = (source for source, required in policy.required if required.sandbox)
    if source := escalation_forbidden_by(policy) or next(requiring, None):
        raise Forbidden(f"The administrator does not allow work without a sandbox ({source}).")


def escalation_forbidden_by(policy: EffectivePolicy) -> str | None:
    return next((source for source, allowed in policy.allowed if not allowed.escalation), None)


def admit_backend(policy: EffectivePolicy, backend: str | None) -> None:
    for source, required in policy.required:
        if required.sandbox and backend not in required.sandbox:
            raise Forbidden(
                f"The administrator requires the sandbox {' or '.join(required.sandbox)}"
                f" ({source}), and {backend or 'none'} is in force."
                " `hostd doctor` shows the sandbox's state."
            )


def ensure_plugins(policy: EffectivePolicy, is_active: Callable[[str], bool]) -> None:
    for source, required in policy.required:
        if missing := [name for name in required.plugins if not is_active(name)]:
            raise Forbidden(
                f"The administrator requires the plugin {missing[0]} ({source}), which is not"
                " active. See `hostd plugin list`."
            )


def restricts_hosts(policy: EffectivePolicy) -> bool:
    return any(allowed.hosts is not None for _, allowed in policy.allowed)


def admit_host(policy: EffectivePolicy, host: str, port: int | None) -> None:
    _admit(policy, "hosts", host, lambda entry: host_matches(entry, host, port))


def admit_provider(policy: EffectivePolicy, route: ModelRoute) -> None:
    """By URL, since anyone can give a provider any name. One with no URL goes by its wire_api."""
    if route.base_url:
        what = f"the base_url of the provider {route.provider}"
        _admit(policy, "providers", what, lambda entry: url_within(entry, route.base_url))
    else:
        _admit(policy, "providers", route.wire_api, lambda entry: entry == route.wire_api)


def admit_mcp_server(policy: EffectivePolicy, server: Sequence[str] | str) -> None:
    def covers(entry: Sequence[str] | str) -> bool:
        if isinstance(server, str):
            return isinstance(entry, str) and url_within(entry, server)
        words = entry.split() if isinstance(entry, str) else list(entry)
        return list(server[: len(words)]) == words

    _admit(policy, "mcp_servers", "this MCP server", covers)


def admit_installed_plugin(policy: EffectivePolicy, distribution: str, name: str) -> None:
    def covers(entry: str) -> bool:
        return fnmatchcase(f"{distribution}:{name}" if ":" in entry else name, entry)

    _admit(policy, "plugins", f"the plugin {name}", covers)


def admit_plugin_file(policy: EffectivePolicy, path: Path) -> None:
    """By path alone, since a file can have any name."""
    _admit(
        policy, "plugins", f"the plugin at {path}", lambda entry: path_matches(entry, path, None)
    )


def _admit(policy: EffectivePolicy, key: str, what: str, covers: Callable[[Any], bool]) -> None:
    for source, allowed in policy.allowed:
        entries = getattr(allowed, key)
        if entries is not None and not any(map(covers, entries)):
            listed = ", ".join(e if isinstance(e, str) else shlex.join(e) for e in entries)
            raise Forbidden(
                f"The administrator does not allow {what}. In {source}, allowed.{key} has:"
                f" {listed or 'nothing'}."
            )

"""Codex's configuration: its own features are off, and the session's limits apply."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runtime_bridge import Limits, Turn

from .server import Json

PROVIDER = "hostd"
PROFILE = "hostd"

_FEATURES_OFF = (
    # These call OpenAI or GitHub, or bring tools that would not pass the gate.
    *("plugins", "apps", "tool_suggest", "api_key_model_discovery", "hooks", "memories", "goals"),
    *("multi_agent", "browser_use", "computer_use", "image_generation", "view_image", "sleep_tool"),
    "unified_exec_tty",  # text typed into a terminal would run without a question
    "shell_snapshot",  # it runs the user's start-up files outside the sandbox
    "unbounded_connection_retries",
    "instant_interrupt",  # steering waits for the model's reply, as in the native loop
    "enable_request_compression",
)
_SERVER_SETTINGS = (
    *(f"features.{name}=false" for name in _FEATURES_OFF),
    "analytics.enabled=false",
    "feedback.enabled=false",
    "check_for_update_on_startup=false",
    'web_search="disabled"',
    "agents.enabled=false",
    "skills.bundled.enabled=false",
    "skills.include_instructions=false",
    "tools.experimental_request_user_input.enabled=false",
    'cli_auth_credentials_store="ephemeral"',
    "thread_unload_delay_secs=0",
    "allow_login_shell=false",  # it would reset the client's PATH
    # The Host's instructions hold all three.
    "project_doc_max_bytes=0",
    "include_environment_context=false",
    "include_permissions_instructions=false",
    # Only the Host shortens history.
    "model_context_window=1000000000",
    "model_auto_compact_token_limit=1000000000",
    f'model_provider="{PROVIDER}"',
)

_GUARDED_BY_CODEX = (".git", ".codex", ".agents", ".aws")
"""Paths that Codex protects in each writable folder, unless the profile lists them."""


def server_arguments(*settings: str) -> Iterator[str]:
    """Yield the arguments that start `codex app-server` with these extra settings."""
    yield "app-server"
    for setting in (*_SERVER_SETTINGS, *settings):
        yield from ("-c", setting)


def thread_config(turn: Turn, server_home: Path) -> Json:
    """Return a thread's configuration: the turn's environment and sandbox limits."""
    # Without SHLVL, bash takes the socket that Codex gives it for ssh's, and reads ~/.bashrc.
    env = {"SHLVL": "1", **turn.limits.environment(turn.env), **turn.limits.variables()}
    for folder in filter(None, (turn.temp_dir, turn.limits.cache)):
        folder.mkdir(parents=True, exist_ok=True)
    # Else Codex trusts the project, whose `.codex` could then start servers and allow commands.
    untrusted = {str(up): {"trust_level": "untrusted"} for up in (turn.cwd, *turn.cwd.parents)}
    config = {"shell_environment_policy": {"inherit": "none", "set": env}, "projects": untrusted}
    if turn.limits.mode == "danger-full-access":
        return config | {"default_permissions": ":danger-full-access"}
    profile = {"filesystem": filesystem(turn.limits, server_home)}
    return config | {"default_permissions": PROFILE, "permissions": {PROFILE: profile}}


def filesystem(limits: Limits, server_home: Path) -> dict[str, str]:
    """Convert the limits to a Codex permissions profile, in which the most specific path wins.

    The profile must deny at least one path. Otherwise, when its sandbox blocks an accepted command,
    Codex runs the command again outside the sandbox without asking.

    Paths that do not exist in a writable folder are left out. Codex would create them as mount
    points, and a kill would leave them behind. As in hostd's own sandbox, they are only watched.
    """
    private = (path for path, shown in limits.home_entries().items() if not shown)
    limits = replace(
        limits,
        read_only=tuple(filter(os.path.exists, limits.read_only)),
        unreadable=(*(path for path in limits.unreadable if _can_hide(path, limits)), *private),
    )
    guarded = {root / name for root in limits.writable for name in _GUARDED_BY_CODEX}
    writable = [*limits.writable, *(path for path in guarded if not path.is_symlink())]
    # The sandbox does not start if a denied path lies within another, or in a missing folder.
    denied = set(map(_first_missing, (*limits.unreadable, server_home / "scratch")))
    outermost = (path for path in denied if denied.isdisjoint(path.parents))
    access = {
        **{path: "write" for path in writable if limits.can_write(path) and path not in denied},
        **dict.fromkeys(filter(limits.can_read, limits.read_only), "read"),
        **dict.fromkeys(outermost, "deny"),
    }
    return {":root": "read"} | {str(path): level for path, level in access.items()}


def can_hide_all(limits: Limits) -> bool:
    """Whether a profile can hide every unreadable path, even one created during the turn."""
    return all(_can_hide(path, limits) for path in limits.unreadable)


def _can_hide(path: Path, limits: Limits) -> bool:
    return os.path.lexists(path) or not any(map(path.is_relative_to, limits.writable))


def _first_missing(path: Path) -> Path:
    return next((up for up in reversed(path.parents) if not os.path.lexists(up)), path)

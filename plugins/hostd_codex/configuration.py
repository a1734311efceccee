"""What Codex is told: to do nothing of its own accord, and to stay within the session's limits."""

import os
from collections.abc import Iterator
from contextlib import suppress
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
"""In each writable folder. While a command runs, an empty stand-in takes a missing one's place."""


def server_arguments(*settings: str) -> Iterator[str]:
    yield "app-server"
    for setting in (*_SERVER_SETTINGS, *settings):
        yield from ("-c", setting)


def thread_config(turn: Turn, server_home: Path) -> Json:
    # Without SHLVL, bash takes the socket that Codex gives it for ssh's, and reads ~/.bashrc.
    env = {"SHLVL": "1", **turn.env, **turn.limits.variables()}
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
    """The limits as a permissions profile, in which the most specific path wins.

    It must deny something. Otherwise Codex runs an accepted command that its sandbox stopped a
    second time, outside the sandbox and unasked.
    """
    guarded = {root / name for root in limits.writable for name in _GUARDED_BY_CODEX}
    writable = [*limits.writable, *(path for path in guarded if not path.is_symlink())]
    # An empty stand-in within `.git` would break git. What is missing there is only watched.
    read_only = (p for p in limits.read_only if p.exists() or p.parent == limits.writable[0])
    # The sandbox does not start if a denied path lies within another, or in a missing folder,
    # or has a stand-in already.
    denied = set(map(_first_missing, (*limits.unreadable, server_home / "scratch")))
    standing_in = {path for path in denied & guarded if not os.path.lexists(path)}
    outermost = (path for path in denied - standing_in if denied.isdisjoint(path.parents))
    access = {
        **{path: "write" for path in writable if limits.can_write(path) and path not in denied},
        **dict.fromkeys(filter(limits.can_read, read_only), "read"),
        **dict.fromkeys(outermost, "deny"),
    }
    return {":root": "read"} | {str(path): level for path, level in access.items()}


def missing_paths(limits: Limits) -> list[Path]:
    """Where a sandbox that is killed may leave its empty stand-ins."""
    paths = (*limits.read_only, *limits.unreadable)
    within = (path for path in paths if any(map(path.is_relative_to, limits.writable)))
    missing = {up for path in within for up in (path, *path.parents) if _is_missing(up)}
    return sorted(missing, reverse=True)


def _is_missing(path: Path) -> bool:
    """Or it is the stand-in of another turn, which may be gone again by the time this one acts."""
    with suppress(OSError):
        if path.name in (".git", ".hostd") and not any(path.iterdir()):
            return True
    return not os.path.lexists(path)


def _first_missing(path: Path) -> Path:
    return next((up for up in reversed(path.parents) if not os.path.lexists(up)), path)

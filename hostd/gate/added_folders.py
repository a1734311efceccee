"""Folders besides the workspace that a session may write: given by a client, or approved."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from runtime_bridge import Effects, Limits, repository_root

from ..paths import resolved
from ..policy import admin_limits
from ..policy.actions import forbidden_paths
from ..policy.layers import EffectivePolicy
from .call_environment import PolicyContext
from .git_folders import controls_in_root

_SYSTEM_FOLDERS = (
    "/etc",
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/boot",
    "/dev",
    "/proc",
    "/sys",
    "/run",
)


def added_folders(policy: EffectivePolicy, given: Iterable[str] = ()) -> list[Path]:
    """The given folders and those that rules open, without any that has since become a link."""
    ruled = [cited.rule.folder for cited in policy.rules if cited.rule.folder]
    names = [*given, *(() if admin_limits.escalation_forbidden_by(policy) else ruled)]
    return [path for name in names if resolved(path := Path(name).expanduser()) == path]


def with_folders(limits: Limits, folders: Iterable[Path], policy: EffectivePolicy) -> Limits:
    """Widen a turn's limits by approved folders, whose git hooks and config stay protected."""
    added = [path for path in folders if not limits.can_write(path)]
    if limits.mode != "workspace-write" or not added:
        return limits
    controls = [path for folder in added for path in controls_in_root(folder)]
    denied = [path.resolve() for path in forbidden_paths(policy, "write")]
    return replace(
        limits,
        writable=(*limits.writable, *added),
        read_only=(*limits.read_only, *map(resolved, controls), *denied),
        watched=(*limits.watched, *controls),
    )


def folder_to_offer(effects: Effects, context: PolicyContext) -> Path | None:
    """The folder that one answer could allow, for an action that writes outside the limits.

    It is a neighbour of the workspace, else a repository, else the files' own folder. It is never
    one from which programs or settings are taken.
    """
    limits = context.limits
    outside = [path.parent for path in effects.writes if not limits.can_write(path)]
    if effects.command is not None or not outside:
        return None
    folder = Path(os.path.commonpath(outside))
    above = context.project.parent
    if above in folder.parents and above.name and above not in (*limits.homes, Path("/tmp")):
        folder = above / folder.relative_to(above).parts[0]
    elif folder.is_dir():
        folder = repository_root(folder)
    programs = map(Path, os.get_exec_path(context.env))
    kept_out = (*limits.writable, *limits.homes, *limits.unreadable, *programs)
    if any(path.is_relative_to(folder) for path in kept_out) or limits.is_private(folder):
        return None
    return None if any(map(folder.is_relative_to, _SYSTEM_FOLDERS)) else folder

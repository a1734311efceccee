"""The options that every command which runs turns has in common."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from hostd.client import ClientError, SyncClient, UsageError

if TYPE_CHECKING:
    from hostd.client.types import Session, SessionSettings

_POLICIES = ("untrusted", "on-request", "never")
_MODES = ("read-only", "workspace-write", "danger-full-access")


def add_folder_option(
    parser: argparse.ArgumentParser, help: str = "work in DIR, not in this folder"
) -> None:
    """Add `--cwd`."""
    parser.add_argument("-C", "--cwd", metavar="DIR", help=help)


def add_session_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a session's settings, and `--verbose`."""
    add = parser.add_argument
    add("--agent", metavar="NAME", help="a named preset")
    add("--runtime", metavar="NAME", help="what runs the turn, such as native")
    add("-m", "--model", metavar="NAME", help="the model, in place of the configured one")
    add("-a", "--approval", choices=_POLICIES, metavar="POLICY", help=", ".join(_POLICIES))
    add("-s", "--sandbox", choices=_MODES, metavar="MODE", help=", ".join(_MODES))
    add("-v", "--verbose", action="store_true", help="show reasoning, output and diffs in full")


def add_image_option(parser: argparse.ArgumentParser) -> None:
    """Add `--image`."""
    add = parser.add_argument
    add("-i", "--image", action="append", default=[], metavar="FILE", help="attach a picture")


def settings(args: argparse.Namespace) -> SessionSettings:
    """Return the session settings that the options give."""
    return {
        "agent": args.agent,
        "runtime": args.runtime,
        "model": args.model,
        "approval_policy": args.approval,
        "sandbox_mode": args.sandbox,
    }


def apply_settings(client: SyncClient, session_id: str, args: argparse.Namespace) -> None:
    """Update an existing session with the settings that the options give."""
    changes = {**settings(args), "cwd": folder(args.cwd) if args.cwd else None}
    if any(changes.values()):
        client.call("session.update", {"session_id": session_id, **changes})


def folder_of(session: Session, chosen: str | None) -> str:
    """Where a stored session goes on: in the folder `chosen` with -C, or else in its own."""
    if chosen:
        return folder(chosen)
    if not session.get("cwd_exists", True) and not session["running"]:
        raise ClientError(
            f"The working folder {session['cwd']} no longer exists: it was renamed or deleted."
            f" Go on in another with `hostd resume {session['session_id']} -C DIR`."
        )
    return session["cwd"]


def folder(name: str | None) -> str:
    """Resolve a folder's name, by default the current folder, or raise `UsageError`."""
    try:
        path = os.path.realpath(name or ".")
    except FileNotFoundError:
        raise UsageError("The current folder no longer exists. Change to one that does.") from None
    if not os.path.isdir(path):
        raise UsageError(f"{name} is not a folder.")
    return path

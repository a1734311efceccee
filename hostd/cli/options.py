"""The options that every command which runs turns has in common."""

from __future__ import annotations

import argparse
import json
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from hostd.client import ClientError, SyncClient, UsageError, read_schema

if TYPE_CHECKING:
    from hostd.client.types import Session, SessionSettings

_POLICIES = ("untrusted", "on-request", "never")
_MODES = ("read-only", "workspace-write", "danger-full-access")


class AnswerOptions(NamedTuple):
    """The schema that a turn's answer must fit, and the file that gets a copy of it."""

    schema: dict[str, Any] | None = None
    file: str | None = None


def add_folder_option(
    parser: argparse.ArgumentParser, help: str = "work in DIR, not in this folder"
) -> None:
    """Add `--cwd`."""
    parser.add_argument("-C", "--cwd", "--cd", metavar="DIR", help=help)


def add_session_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a session's settings, and `--verbose`."""
    add = parser.add_argument
    add("--agent", metavar="NAME", help="a named preset")
    add("-p", "--profile", metavar="NAME", help="a table [profiles.NAME] of config.toml")
    add("--runtime", metavar="NAME", help="what runs the turn, such as native")
    add("-m", "--model", metavar="NAME", help="the model, in place of the configured one")
    asking = ("-a", "--approval", "--ask-for-approval")
    add(*asking, choices=_POLICIES, metavar="POLICY", help=", ".join(_POLICIES))
    add = parser.add_mutually_exclusive_group().add_argument
    add("-s", "--sandbox", choices=_MODES, metavar="MODE", help=", ".join(_MODES))
    writing = "the same as -s workspace-write"
    add("--full-auto", dest="sandbox", action="store_const", const=_MODES[1], help=writing)
    bypass = ("--dangerously-bypass-approvals-and-sandbox", "--yolo")
    add(*bypass, dest="unrestricted", action="store_true", help="no approvals and no sandbox")
    add = parser.add_argument
    add("--plan", action="store_true", help="begin in plan mode, which changes nothing")
    add("--add-dir", action="append", default=[], metavar="DIR", help="another folder to write in")
    overrides = "a key of config.toml, for this session"
    add("-c", "--config", action="append", default=[], metavar="KEY=VALUE", help=overrides)
    add("-v", "--verbose", action="store_true", help="show reasoning, output and diffs in full")


def add_answer_options(parser: argparse.ArgumentParser) -> None:
    """Add `--output-schema` and `-o`."""
    add = parser.add_argument
    add("--output-schema", metavar="FILE", help="a JSON Schema that the answer must fit")
    add("-o", "--output-last-message", metavar="FILE", help="also write the answer to FILE")


def answer_options(args: argparse.Namespace) -> AnswerOptions:
    """Return what those options ask for. A file that cannot be used fails before any work."""
    file = answer_file(args.output_last_message)
    return AnswerOptions(read_schema(args.output_schema) if args.output_schema else None, file)


def answer_file(file: str | None) -> str | None:
    """Return the name of a file for the answer, or raise `UsageError` if it cannot be written."""
    if file is not None:
        existing = file if os.path.exists(file) else os.path.dirname(os.path.abspath(file))
        if not file or os.path.isdir(file) or not os.access(existing, os.W_OK):
            raise UsageError(
                f"Cannot write the answer to {file!r}. Name a file in a folder of yours."
            )
    return file


def add_private_option(parser: argparse.ArgumentParser) -> None:
    """Add `--no-daemon`."""
    add = parser.add_argument
    add("--no-daemon", action="store_true", help="use a private Host that ends with this command")


def add_image_option(parser: argparse.ArgumentParser) -> None:
    """Add `--image`."""
    add = parser.add_argument
    add("-i", "--image", action="append", default=[], metavar="FILE", help="attach a picture")


def settings(args: argparse.Namespace) -> SessionSettings:
    """Return the session settings that the options give."""
    profile = {"profile": args.profile} if args.profile else {}
    return {
        "agent": args.agent,
        "runtime": args.runtime,
        "model": args.model,
        "approval_policy": args.approval or ("never" if args.unrestricted else None),
        "sandbox_mode": "danger-full-access" if args.unrestricted else args.sandbox,
        "mode": "plan" if args.plan else None,
        "config": profile | dict(map(_override, args.config)) or None,
        "writable_roots": list(map(folder, args.add_dir)) or None,
    }


def _override(option: str) -> tuple[str, object]:
    """Read `KEY=VALUE`. The value is TOML if it can be, and otherwise text."""
    import tomllib

    key, equals, text = (part.strip() for part in option.partition("="))
    if not (key and equals):
        raise UsageError("-c takes KEY=VALUE, as in -c model_reasoning_effort=high.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
        json.dumps(value, allow_nan=False)  # a date, say, was meant as text
    except (ValueError, TypeError, RecursionError):
        value = text.strip("\"'")
    return key, value


def apply_settings(client: SyncClient, session_id: str, args: argparse.Namespace) -> None:
    """Update an existing session with the settings that the options give."""
    changes = {**settings(args), "cwd": folder(args.cwd) if args.cwd else None}
    if args.add_dir:
        had = client.call("session.get", {"session_id": session_id}).get("writable_roots") or []
        changes["writable_roots"] = [*had, *map(folder, args.add_dir)]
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

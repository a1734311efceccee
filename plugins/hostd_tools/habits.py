"""Understands calls that models write as other harnesses taught them, and rewrites them. Pure.

This runs before the gate, so rules, approvals and the log see the call that really runs.
"""

import json
import posixpath
import re
import shlex
from contextlib import suppress
from typing import Any

from runtime_bridge import ToolCall, hookimpl

Arguments = dict[str, Any]

_PATH = dict.fromkeys(("file_path", "filePath", "filename", "file"), "path")
_COMMAND = {
    "cmd": "command",
    **dict.fromkeys(("workdir", "working_directory", "directory", "dir_path"), "cwd"),
    "with_escalated_permissions": "escalate",
}
_SYNONYMS = {
    "shell": _COMMAND,
    "background_start": _COMMAND,
    "apply_patch": dict.fromkeys(("patch", "patchText"), "input"),
    "view_image": _PATH,
    "read_file": _PATH,
    "write_file": _PATH | dict.fromkeys(("file_text", "contents"), "content"),
    "edit_file": _PATH
    | dict.fromkeys(("old_str", "oldString", "old_text"), "old_string")
    | dict.fromkeys(("new_str", "newString", "new_text"), "new_string")
    | {"replaceAll": "replace_all"},
}
_WITHOUT_EFFECT = ("description", "yield_time_ms", "max_output_tokens", "login", "prefix_rule")

_PATCH_LINE = re.compile(
    r"""\s*+(?:cd[ ]++(?P<folder>[\w./@+-]++|'[^'\n]*+'|"[^"$`\\\n]*+")[ ]*+&&\s*+)?
    (?P<program>apply_?patch|cat)[ ]*+<<-?[ ]*+(?P<quote>['"]?)(?P<end>\w++)(?P=quote)
    (?P<pipe>[ ]*+\|[ ]*+apply_?patch)?[ \r]*+\n""",
    re.VERBOSE,
)
_PATCH_PATH = re.compile(r"(?m)^(\*\*\* (?:(?:Add|Delete|Update) File|Move to):[ \t]*)(\S.*)")


class Habits:
    """The hook that rewrites calls to the built-in tools."""

    @hookimpl
    def hostd_resolve_call(self, call: ToolCall) -> ToolCall | None:
        if call.name not in _SYNONYMS:
            return None
        with suppress(ValueError, RecursionError):  # the gate explains broken JSON
            if isinstance(given := json.loads(call.arguments), dict):
                name, arguments = understood(call.name, given)
                if (name, arguments) != (call.name, given):
                    return ToolCall(call.call_id, name, json.dumps(arguments))
        return None


def understood(tool: str, given: Arguments) -> tuple[str, Arguments]:
    """Return the tool and the arguments that a call means. Contradictions are left as they are."""
    arguments = dict(given)
    for synonym, name in _SYNONYMS[tool].items():
        if synonym in arguments:
            _move(arguments, synonym, name, arguments[synonym])
    if tool not in ("shell", "background_start"):
        return tool, arguments
    for name in _WITHOUT_EFFECT:
        arguments.pop(name, None)
    if (asked := arguments.get("sandbox_permissions")) in ("require_escalated", "use_default"):
        _move(arguments, "sandbox_permissions", "escalate", asked == "require_escalated")
    if tool == "background_start":
        return tool, arguments
    for name in ("timeout", "timeout_sec", "timeout_seconds"):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            value = float(arguments[name] or 0)
            # Harnesses differ on the unit, but nobody gives a command less than a second.
            in_seconds = name != "timeout" or value < 1_000
            _move(arguments, name, "timeout_ms", round(value * 1_000 if in_seconds else value))
    if arguments.pop("run_in_background", None) is True:
        arguments.pop("timeout_ms", None)
        return "background_start", arguments
    if patch := _patch_in(arguments.get("command"), arguments.get("cwd") or ""):
        return "apply_patch", {"input": patch}
    return tool, arguments


def _move(arguments: Arguments, synonym: str, name: str, value: object) -> None:
    if value is None or arguments.get(name) in (None, value):
        del arguments[synonym]
        if value is not None:
            arguments[name] = value


def _patch_in(command: object, cwd: object) -> str | None:
    """The patch that a command does nothing but apply, with paths from the session's folder."""
    match command, cwd:
        case ["apply_patch" | "applypatch", str(patch)], str(folder):
            return _below(folder, patch)
        case (
            (str(line) | [str(line)] | ["bash" | "sh" | "zsh", "-c" | "-lc", str(line)]),
            str(top),
        ):
            start = _PATCH_LINE.match(line)
            if not start or (start["program"] == "cat") != bool(start["pipe"]):
                return None
            patch, _, after = f"{line[start.end() :].rstrip()}\n".partition(f"\n{start['end']}\n")
            inner = shlex.split(start["folder"] or "")
            return None if after else _below(posixpath.join(top, *inner), patch)
    return None


def _below(folder: str, patch: str) -> str:
    return _PATCH_PATH.sub(lambda header: header[1] + posixpath.join(folder, header[2]), patch)

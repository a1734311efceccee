"""A tool call as a script expects it: under the tool names of Codex and Claude Code."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from runtime_bridge import Effects

from .file import CommandHook

_FILE_TOOLS = {
    "read_file": ("Read",),
    "view_image": ("Read",),
    "edit_file": ("Edit", "MultiEdit"),
    "write_file": ("Write",),
}
_OTHER_NAMES = {"web_search": ("WebSearch",), "spawn_agents": ("Agent", "Task")}
_PATCHED = re.compile(r"(?m)^[ \t]*\*\*\* (?:(Add|Update|Delete) File|Move to): *(.*)")


@dataclass(frozen=True, slots=True)
class ToolView:
    """The `tool_name` and `tool_input` of one run of a script."""

    names: tuple[str, ...]
    """Any of these selects it. The first is the `tool_name`."""
    input: Mapping[str, Any]
    own_keys: Mapping[str, str] | None = field(default=None, compare=False)
    """The tool's argument for each key that a script may change. None means all, unrenamed."""

    def rewritten(self, arguments: Mapping[str, Any], updated: Mapping[str, Any]) -> dict[str, Any]:
        """The tool's arguments after a script's `updatedInput`."""
        if self.own_keys is None:
            return dict(updated)
        changed = {key: value for key, value in updated.items() if value != self.input.get(key)}
        if (
            refused := changed.keys()
            & {"file_path", "content", "new_string", "command"} - self.own_keys.keys()
        ):
            raise ValueError(f"{min(refused)} of this edit cannot be changed. Deny it instead")
        known = changed.keys() & self.own_keys.keys()
        return {**arguments, **{self.own_keys[key]: changed[key] for key in known}}


def views_of(
    tool: str, arguments: Mapping[str, Any], cwd: Path, effects: Effects | None = None
) -> list[list[ToolView]]:
    """The ways to show a call, of which a script gets the first that its matcher selects.

    Before the gate has inspected a call it has no `effects`, and only its arguments tell.
    """
    own = {key: key for key in arguments}
    command = effects.command if effects else None
    if command or tool in ("shell", "background_start"):
        line = _as_line(command or arguments.get("command"))
        return [
            [ToolView(("Bash", tool), {**arguments, "command": line}, own | {"command": "command"})]
        ]
    if tool == "apply_patch":
        return _of_patch(str(arguments.get("input", "")), cwd, effects)
    if tool in _FILE_TOOLS:
        key = "file_path" if "file_path" in arguments else "path"
        shown = {**arguments, "file_path": _absolute(cwd, arguments.get(key, ""))}
        views = [[ToolView((*_FILE_TOOLS[tool], tool), shown, own | {"file_path": key})]]
        return views if "Read" in _FILE_TOOLS[tool] else [*views, [_as_patch(shown)]]
    if effects and effects.writes:  # a harness's own tool
        names = ("Edit", "Write", tool)
        return [[ToolView(names, {**arguments, "file_path": str(path)}) for path in effects.writes]]
    if "." in tool or (effects is None and "__" in tool):
        return [[ToolView((f"mcp__{tool.replace('.', '__', 1)}",), arguments)]]
    return [[ToolView((*_OTHER_NAMES.get(tool, ()), tool), arguments)]]


def _selected(hook: CommandHook, views: list[list[ToolView]]) -> list[ToolView]:
    """The views for which a hook runs."""
    for group in views:
        if fitting := [view for view in group if any(map(hook.matches, view.names))]:
            return [view for view in fitting if _meets(hook.handler.condition, view)]
    return []


class Selector:
    """Selects the views of one call, and each only once for a command that is listed twice."""

    def __init__(self) -> None:
        self._taken: set[tuple[object, ...]] = set()

    def __call__(self, hook: CommandHook, views: list[list[ToolView]]) -> list[ToolView]:
        def key(view: ToolView) -> tuple[object, ...]:
            return hook.identity, view.names, str(view.input.get("file_path"))

        new = [view for view in _selected(hook, views) if key(view) not in self._taken]
        self._taken.update(map(key, new))
        return new


def _of_patch(patch: str, cwd: Path, effects: Effects | None) -> list[list[ToolView]]:
    """Codex's scripts take a whole patch, and Claude Code's one file at a time."""
    _, *parts = _PATCHED.split(patch)
    files: dict[str, ToolView] = {}
    keys = {"command": "input"}
    for verb, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        new, old = ("\n".join(re.findall(rf"(?m)^\{sign}(.*)", body)) for sign in "+-")
        path = _absolute(cwd, name.rstrip())
        change = {"content": new} if verb == "Add" else {"old_string": old, "new_string": new}
        names = ("Write", "Edit") if verb == "Add" else ("Edit", "Write", "MultiEdit")
        files[path] = ToolView(names, {"file_path": path, "command": patch, **change}, keys)
    for path in map(str, effects.writes if effects else ()):  # such as the target of a link
        files.setdefault(
            path, ToolView(("Edit", "Write"), {"file_path": path, "command": patch}, keys)
        )
    whole = ToolView(("apply_patch",), {"command": patch, "file_path": next(iter(files), "")}, keys)
    return [[whole], list(files.values())]


def _as_patch(edit: Mapping[str, Any]) -> ToolView:
    """An edit or a write for a script that guards `apply_patch`, for which they stand in."""
    path, verb = edit["file_path"], "Add" if "content" in edit else "Update"
    lines = [f"*** {verb} File: {path}", *(["@@"] if verb == "Update" else [])]
    for sign, key in (("-", "old_string"), ("+", "new_string"), ("+", "content")):
        lines += (sign + line for line in str(edit.get(key, "")).splitlines())
    patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
    return ToolView(("apply_patch",), {"command": patch, "file_path": path}, {})


def _as_line(command: object) -> str:
    match command:
        case ["bash" | "sh" | "zsh", "-c" | "-lc", str(line)] | [str(line)] | str(line):
            return line
        case [*words]:
            return shlex.join(map(str, words))
    return ""


def _absolute(cwd: Path, name: object) -> str:
    return os.path.normpath(cwd / str(name))


def _meets(condition: str | None, view: ToolView) -> bool:
    """Whether a view fits a handler's `if`. One that cannot be read fits all."""
    if not (parts := re.fullmatch(r"(\w+)(?:\((.*)\))?", condition or "", re.DOTALL)):
        return True
    if parts[1] not in view.names and not (
        parts[1] in ("Edit", "Write") and "apply_patch" in view.names
    ):
        return False
    pattern = (parts[2] or "*").replace(":*", "*")
    if "Bash" not in view.names:
        return fnmatchcase(view.input.get("file_path", ""), f"*{pattern.removeprefix('./')}")
    # In doubt the script runs: the command may follow an operator, a variable or a wrapper.
    return fnmatchcase(f"{view.input['command']} ", f"*{pattern}*")

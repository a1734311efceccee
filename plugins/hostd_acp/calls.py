"""A tool call that a harness reports, and the `Effects` that the gate checks for it."""

import difflib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from acp import schema

from runtime_bridge import Effects

from .presets import Reports

Change: TypeAlias = schema.ToolCallStart | schema.ToolCallUpdate

SERVER_NAME = "hostd"

_SHELLS = frozenset({"bash", "sh", "shell", "exec_command", "run_shell_command"})
_HOST_TOOL = re.compile(
    rf"(?:mcp_+)?{SERVER_NAME}(?:__|[_/.])([\w-]+)|([\w-]+) \({SERVER_NAME} MCP Server\)"
)
_SEARCHED_FOR_EXIT_CODE = 2_000
_MAX_COMPARED_LINES = 5_000  # difflib is quadratic


@dataclass(frozen=True, slots=True)
class ReportedCall:
    """The state of a harness's tool call. Fields are named as in ACP's models."""

    style: Reports
    title: str = ""
    name: str = ""
    kind: str = "other"
    status: str = "pending"
    raw_input: Any = None
    raw_output: Any = None
    content: list[Any] = field(default_factory=list)
    locations: list[schema.ToolCallLocation] = field(default_factory=list)
    mcp_name: str = ""
    """`SERVER/TOOL`, if an update's `_meta` has said that it calls an MCP server."""

    def updated(self, change: Change) -> "ReportedCall":
        """Return this call with the fields that an update has changed."""
        names = self.__dataclass_fields__.keys() - {"style", "mcp_name"}
        given = {name: getattr(change, name) for name in names}
        match change.field_meta:  # Gemini CLI's title is only the tool's arguments
            case {"gemini-cli": {"mcp": {"server_name": str(server), "tool_name": str(tool)}}}:
                given["mcp_name"] = f"{server}/{tool}"
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    @property
    def tool(self) -> str:
        """The tool's name. Every command is `shell`, so that one rule covers all runtimes."""
        return (
            "shell"
            if self.command
            else (self.mcp_name or self.name or self.title or self.kind)[:200]
        )

    @property
    def arguments(self) -> Mapping[str, Any]:
        if isinstance(self.raw_input, dict):
            return self.raw_input
        return {} if self.raw_input is None else {"input": self.raw_input}

    @property
    def host_tool(self) -> str | None:
        """The alias of the hostd tool that this seems to call, if any."""
        found = _HOST_TOOL.fullmatch(self.mcp_name or self.name or self.title)
        return (found[1] or found[2]) if found and self.kind == "other" else None

    @property
    def command(self) -> tuple[str, ...] | str | None:
        if self.kind != "execute" and (self.name or self.title).lower() not in _SHELLS:
            return None
        match self.arguments.get("command") or self.arguments.get("cmd"):
            case str(line):
                return line
            case list(words):
                return tuple(map(str, words))
        return self.title if self.style.command_in_title and self.kind == "execute" else None

    @property
    def is_incomplete(self) -> bool:
        """Whether the model is still writing its arguments."""
        known = self.command if self.kind == "execute" else self.arguments
        return self.status == "pending" and not known

    @property
    def exit_code(self) -> int | None:
        """The exit code of a command, for a harness that reports a failed one as completed."""
        if not (self.style.exit_code and self.command):
            return None
        raw = json.dumps(self.raw_output) if isinstance(self.raw_output, dict) else self.output
        found = re.search(self.style.exit_code, raw[-_SEARCHED_FOR_EXIT_CODE:])
        return int(found[1]) if found else None

    @property
    def was_stopped(self) -> bool:
        """Whether a command that is reported as completed was killed."""
        pattern = self.style.stopped
        return bool(pattern and self.command and re.search(pattern, self.output))

    @property
    def output(self) -> str:
        framing = self.style.framing if self.command else ""
        return re.sub(framing, "", self._text) if framing else self._text

    @property
    def _text(self) -> str:
        if texts := [as_text(part.content) for part in self.content if part.type == "content"]:
            return "\n".join(texts)
        if self.raw_output is None or isinstance(self.raw_output, str):
            return self.raw_output or ""
        return json.dumps(self.raw_output, ensure_ascii=False)

    @property
    def diff(self) -> str | None:
        edits = (part for part in self.content if part.type == "diff")
        return "".join(unified_diff(e.path, e.old_text, e.new_text) for e in edits) or None

    def effects(self, cwd: Path) -> Effects:
        if command := self.command:
            reason = self.arguments.get("justification")
            return Effects(
                "command", command=command, cwd=cwd, justification=reason and str(reason)
            )
        edited = [part.path for part in self.content if part.type == "diff"]
        named = dict.fromkeys([*edited, *(location.path for location in self.locations)])
        paths = tuple(Path(os.path.realpath(cwd / path)) for path in named if "\0" not in path)
        if paths and (edited or self.kind in ("edit", "delete", "move")):
            return Effects("patch", writes=paths, diff=self.diff)
        if self.kind in ("read", "search", "think"):
            return Effects(reads=paths)
        if self.kind == "fetch":
            return Effects("external", hosts=_hosts(self.arguments.get("url")))
        return Effects("external", note="The harness does not say what this call touches.")


def as_text(block: object) -> str:
    """Return the text of a content block, or a placeholder if it has none."""
    match block:
        case schema.TextContentBlock(text=text):
            return text
        case schema.ResourceContentBlock(name=name, uri=uri):
            return f"[{name}]({uri})"
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(text=text)):
            return text
    return "[an attachment that is not text]"


def unified_diff(path: str, old: str | None, new: str) -> str:
    """Return the diff between two versions of a file. `old` is None for a new file."""
    before, after = _lines(old or ""), _lines(new)
    names = ["--- " + ("/dev/null" if old is None else path), f"+++ {path}"]
    if max(len(before), len(after)) > _MAX_COMPARED_LINES:
        span = f"@@ -1,{len(before)} +1,{len(after)} @@"
        hunks = [span, *(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        hunks = list(difflib.unified_diff(before, after, lineterm=""))[2:]
    return "\n".join([*names, *hunks, ""])


def _lines(text: str) -> list[str]:
    """Split at line feeds only, so that a change of line endings is a change."""
    return text.removesuffix("\n").split("\n") if text else []


def _hosts(url: object) -> tuple[str, ...]:
    try:
        host = urlsplit(str(url)).hostname
    except ValueError:
        return ()
    return (host,) if host else ()

"""One of Claude Code's sub-agents as a hostd agent. Pure."""

import re
from pathlib import Path

from hostd.translation.plan import ImportPlan, Table

from . import permissions

_FILE = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)(.*)", re.DOTALL)
# Many of these files are not valid YAML, and Claude Code reads them all the same.
_FIELD = re.compile(r"^([\w-]+)[ \t]*:[ \t]*(?:[>|][+-]?)?(.*(?:\n(?:[ \t-].*|$))*)", re.MULTILINE)
_ENTRY = re.compile(r"[\w*][\w*.-]*(?:\([^()]*\))?")


def translate(text: str, file: Path) -> tuple[str, Table]:
    """Return the agent's name and settings. Raises `ValueError` if it would be less restricted."""
    if not (found := _FILE.match(re.sub(r"\r\n?", "\n", text))):
        raise ValueError("it has no front matter")
    fields = {
        re.sub(r"[_-]", "", key).lower(): re.sub(r"(?m)(^|\s)#.*", "", value).strip()
        for key, value in _FIELD.findall(found[1])
    }
    if "hooks" in fields:
        raise ValueError("an agent cannot have hooks of its own here")
    description = " ".join(fields.get("description", "").split()).strip("\"'")
    preset: Table = {"description": description, "instructions": found[2].strip()}
    if "tools" in fields:  # a tool that it may use only in some ways is left out
        tools = (t for e in _ENTRY.findall(fields["tools"]) for t in permissions.tools_named(e))
        preset["tools"] = list(dict.fromkeys(tools))
        if "background_start" in preset["tools"]:
            preset["tools"] += ["background_read", "background_stop"]
    plan = ImportPlan()
    for entry in _ENTRY.findall(fields.get("disallowedtools", "")):
        permissions.add(entry, "deny", file.parent, plan)
    if plan.incomplete:
        raise ValueError("no rule can hold one of its disallowedTools")
    if rules := [rule for group in plan.rules.values() for rule in group]:
        preset["rules"] = rules
    mode = fields.get("permissionmode", "").strip("\"'")
    if mode == "plan":
        preset["sandbox_mode"] = "read-only"
    elif mode in ("default", "dontAsk"):
        preset["approval_policy"] = "untrusted"
    if steps := fields.get("maxturns"):
        preset["budget"] = {"turn": {"steps": int(steps)}}
    return fields.get("name", "").strip("\"'") or file.stem, preset

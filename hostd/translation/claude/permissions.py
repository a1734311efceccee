"""Claude Code's permission entries, such as `Bash(git push:*)`, as rules of policy.toml. Pure."""

import itertools
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path

from hostd.translation.plan import COMMAND_TOOLS, ImportPlan

_ENTRY = re.compile(r"\s*([\w*.-]+)\s*+(?:\((.*)\))?\s*", re.DOTALL)
_ALLOWABLE = re.compile(r"[A-Z]\w*|mcp__[\w-]+|mcp__(?>[\w-]+?__)[\w*.-]+")
_READERS = ("read", "grep", "glob", "ls")
_WRITERS = ("edit", "write", "multiedit", "notebookedit")
_NARROWER = ("notebookedit", "glob", "ls")  # hostd's nearest tool does more than these
_TOOLS = {
    "*": ("*",),
    "bash": COMMAND_TOOLS,
    "websearch": ("web_search",),
    "skill": ("skill",),
    "todowrite": ("update_plan",),
    "askuserquestion": ("ask_user",),
    **dict.fromkeys(("task", "agent"), ("spawn_agents",)),
    **dict.fromkeys(_READERS, ("read_file", "view_image")),
    **dict.fromkeys(_WRITERS, ("apply_patch",)),
}
_SHELL_SYNTAX = re.compile(r"[*|&;<>()$`]")


def tools_named(name: str, *, restricting: bool = False) -> tuple[str, ...]:
    """Patterns of hostd's tools that do what one of Claude Code's does."""
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return (f"{server_pattern(server) if restricting else server}.{tool or '*'}",)
    if name.lower() in _NARROWER and not restricting:
        return ()
    if name != "*" and "*" in name:
        matching = (_TOOLS[each] for each in _TOOLS if fnmatchcase(each, name.lower()))
        return tuple(dict.fromkeys(itertools.chain(*matching)))
    return _TOOLS.get(name.lower(), ())


def server_pattern(name: str) -> str:
    """Covers a server's name here. The two programs replace its odd characters differently."""
    return re.sub(r"[^A-Za-z0-9*-]+", "*", name)


def add(entry: str, decision: str, home: Path, plan: ImportPlan) -> None:
    """Add the rules for one entry. They allow no more than it does, and restrict no less."""
    origin, label = f"permissions.{decision}", f"permissions.{decision} {entry}"
    found = _ENTRY.fullmatch(entry.replace("\N{NO-BREAK SPACE}", " "))
    if not found or (decision == "allow" and not _ALLOWABLE.fullmatch(found[1])):
        plan.no_equal(label, decision, "it is not a valid entry")
        return
    tool, detail = found[1].lower(), (found[2] or "*").strip()
    if tool == "webfetch" and detail.startswith("domain:"):
        plan.rule(origin, decision, host=detail.removeprefix("domain:").strip())
    elif not (tools := tools_named(found[1], restricting=decision != "allow")):
        plan.note("dropped", label, "hostd has no such tool")
    elif tool in _READERS and decision == "allow":
        plan.note("dropped", label, "reading needs no approval here")
    elif detail in ("*", ":*"):
        for name in tools:
            plan.rule(origin, decision, tool=name)
    elif tool == "bash":
        _command(detail, decision, label, plan)
    elif tool in (*_READERS, *_WRITERS):
        access = "read" if tool in _READERS else "write"
        for path in _paths(detail, decision, home):
            plan.rule(origin, decision, path=path, access=access)
    elif decision == "allow":
        plan.note("dropped", label, "a rule cannot allow only that use of the tool")
    else:
        plan.note("tightened", label, "it holds for every use of the tool")
        for name in tools:
            plan.rule(origin, decision, tool=name)


def _command(pattern: str, decision: str, label: str, plan: ImportPlan) -> None:
    origin, start = f"permissions.{decision}", re.sub(r"(?<!\s)\s*[: ]\*$", "", pattern)
    try:
        words = shlex.split(start)
    except ValueError:
        plan.no_equal(label, decision, "its quotes do not match")
        return
    plain = list(itertools.takewhile(lambda word: not _SHELL_SYNTAX.search(word), words))
    if decision == "allow":
        if "*" not in pattern:
            plan.rule(origin, decision, line=pattern)
        elif plain == words:
            plan.rule(origin, decision, command=words)
        else:
            plan.note("dropped", label, "a rule can allow only whole words at a command's start")
    elif not plain or "=" in plain[0]:
        if re.fullmatch(r"[\w.-]+\*", start):
            plan.rule(origin, decision, command=[start[:-1]])
        plan.no_equal(label, decision, "a rule must start with a whole name")
    else:
        # A restricting rule finds its options anywhere, so those after a wildcard can stay.
        rest = itertools.takewhile(lambda w: re.fullmatch(r"\*|-[\w-]+", w), words[len(plain) :])
        command = plain + [word for word in rest if word != "*"]
        plan.rule(origin, decision, command=command)
        if command != words:
            plan.note("tightened", label, f"it holds for every `{shlex.join(command)}`")


def _paths(pattern: str, decision: str, home: Path) -> list[str]:
    """`//a` is absolute, and `/a` lies beside the settings, though people often mean the other."""
    if pattern.startswith("//"):
        return [pattern[1:]]
    if pattern.startswith("/"):
        return [f"{home}{pattern}", *([] if decision == "allow" else [pattern])]
    return [pattern if decision == "allow" else pattern.removeprefix("./")]

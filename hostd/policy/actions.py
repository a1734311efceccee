"""What the rules say about a whole action: its tool, its command, its paths and its hosts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from runtime_bridge import Effects

from . import shell
from .commands import command_ruling
from .layers import Rulebook
from .patterns import literal_path, path_matches, resolved, split_host
from .verdicts import Ruling, host_ruling, settle, strictest

_MAX_ARGUMENTS_AS_PATHS = 1_000


def action_ruling(book: Rulebook, tool: str, effects: Effects) -> Ruling | None:
    paths = [_path_ruling(book, path, "read") for path in effects.reads]
    paths += [_path_ruling(book, path, "write") for path in effects.writes]
    hosts = [host_ruling(book, *split_host(host)) for host in effects.hosts]
    if effects.command is None:
        # To allow the host of an MCP server is not to allow all that its tools do.
        spoken = [_of_all(paths), *(_objecting(hosts) if "." in tool else [_of_all(hosts)])]
    else:  # only a rule on the command can allow one
        spoken = [*_about_command(book, effects.command, effects.cwd), *_objecting(paths + hosts)]
    return strictest(filter(None, [*spoken, _tool_ruling(book, tool, effects.group)]))


def forbidden_paths(book: Rulebook, access: str) -> list[Path]:
    """Those that the sandbox can enforce: it knows no wildcards."""
    denials = (cited.rule for cited in book.rules if cited.rule.decision == "deny")
    patterns = (rule.path for rule in denials if rule.path and (rule.access or "read") == access)
    return [path for pattern in patterns if (path := literal_path(pattern, book.project))]


def _about_command(
    book: Rulebook, command: Sequence[str] | str, cwd: Path | None
) -> Iterator[Ruling | None]:
    rules = [cited.rule for cited in book.rules]
    on_paths = any(rule.path and rule.decision != "allow" for rule in rules)
    if not (on_paths or any(rule.command or rule.line for rule in rules)):
        return
    line, cwd = shell.read(command), cwd or book.project or Path("/")
    yield command_ruling(book, command, line, cwd)
    if on_paths:
        words = dict.fromkeys(word for each in line.commands for word in each.words[1:] if word)
        named = [resolved(cwd, word) for word in list(words)[:_MAX_ARGUMENTS_AS_PATHS]]
        targets = [resolved(cwd, target) for target in line.redirects if target]
        yield from _objecting(
            [_path_ruling(book, path, "read") for path in named + targets if os.path.lexists(path)]
            + [_path_ruling(book, path, "write") for path in targets]
        )


def _tool_ruling(book: Rulebook, tool: str, group: str | None) -> Ruling | None:
    return settle(
        [
            cited
            for cited in book.rules
            if (cited.rule.tool and fnmatchcase(tool, cited.rule.tool))
            or (cited.rule.group and cited.rule.group == group)
        ]
    )


def _path_ruling(book: Rulebook, path: Path, access: str) -> Ruling | None:
    return settle(
        [
            cited
            for cited in book.rules
            if (rule := cited.rule).path
            and rule.governs(access)
            and path_matches(rule.path, path, book.project, anywhere=rule.decision != "allow")
        ]
    )


def _of_all(rulings: list[Ruling | None]) -> Ruling | None:
    """An objection to one counts, and permission only if each has it."""
    spoken = [ruling for ruling in rulings if ruling]
    ruling = strictest(spoken)
    if ruling is None or ruling.decision != "allow":
        return ruling
    return replace(ruling, lifts=all(r.lifts for r in spoken)) if spoken == rulings else None


def _objecting(rulings: list[Ruling | None]) -> list[Ruling]:
    return [ruling for ruling in rulings if ruling and ruling.decision != "allow"]

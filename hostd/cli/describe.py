"""Puts calls, diffs and figures into words. Nothing here prints, or makes text safe to print."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from hostd.client.types import (
        BackgroundCommand,
        Call,
        Command,
        Model,
        Progress,
        SurfaceReplaced,
        Usage,
    )

Style: TypeAlias = Literal["bold", "dim", "red", "green", "yellow", "cyan"] | None

_BAR_CELLS = 20
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)


def command_line(command: Command) -> str:
    """Return a command as one shell line."""
    return command if isinstance(command, str) else shlex.join(command)


def headline(call: Call) -> str:
    """Return a call's title: its command, the files it changes, or its arguments."""
    imported = (
        call["arguments"].get("command")
        if call["tool"] == "shell" and isinstance(call.get("arguments"), dict)
        else None
    )
    if command := call.get("command") or (isinstance(imported, str) and imported):
        return f"$ {command_line(command)}"
    if diff := call.get("diff"):
        return f"{call['tool']} {', '.join(changed_files(diff))}".strip()
    match call["tool"], arguments := call["arguments"]:
        case "read_file", {"path": str(subject)}:
            return f"read_file {subject}"
        case "apply_patch", {"input": str(text)} | {"patch": str(text)} if _PATCHED.search(text):
            return f"apply_patch {', '.join(_PATCHED.findall(text))}"  # it failed, so has no diff
        case "ask_user", {"question": str(subject)}:
            return f"ask_user {subject}"
    return f"{call['tool']} {json.dumps(arguments, ensure_ascii=False) if arguments else ''}"


def changed_files(diff: str) -> list[str]:
    """Return the paths that a unified diff changes."""
    names = (
        line[4:].removeprefix("a/" if line[0] == "-" else "b/")
        for line, style in styled_diff(diff)
        if style == "bold" and line.startswith(("--- ", "+++ "))
    )
    return [name for name in dict.fromkeys(names) if name != "/dev/null"]


def styled_diff(diff: str) -> Iterator[tuple[str, Style]]:
    """Each line with its colour. A hunk's counts tell a removed `-- x` from a file's header."""
    styles: dict[str, Style] = {"+": "green", "-": "red"}
    left = 0
    for line in diff.removesuffix("\n").split("\n"):
        if line.startswith("@@"):
            left = sum(_count(span) for span in line.split()[1:3])
            yield line, "cyan"
        elif left <= 0 and line.startswith(("--- ", "+++ ")):
            yield line, "bold"
        else:
            left -= {" ": 2, "+": 1, "-": 1}.get(line[:1], 0)
            yield line, styles.get(line[:1])


def _count(span: str) -> int:
    count = span.partition(",")[2]
    return int(count) if count.isdecimal() else 1


def progress_bar(progress: Progress) -> str:
    """The bar comes first, so that a narrow terminal cuts the label."""
    label, done, total = progress["label"], progress["done"], progress.get("total")
    if not total:
        return f"{label} ({done:,})" if done else f"{label}…"
    share = max(0.0, min(done / total, 1.0))
    return f"[{'#' * int(share * _BAR_CELLS):-<{_BAR_CELLS}}] {int(share * 100):3}% {label}"


def model_name(model: Model) -> str:
    """Return a model's name, with its provider."""
    return f"{model['model'] or 'the default model'} ({model['provider']})"


def is_unused_default(model: Model, runtime: str | None) -> bool:
    """Whether the model is only the built-in default, which other runtimes do not use."""
    return model["provider"] == "local" and runtime != "native"


def config_warning(config: Mapping[str, Any]) -> str:
    """Return a warning if config.toml has an error, since the edit is then not in force."""
    return f"{config['error']}. The last good settings stay in force." if config["error"] else ""


def tokens(usage: Usage) -> str:
    """Describe a turn's tokens and cost, or return an empty string if there was none."""
    read, written = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    cached = f" ({usage['cached_tokens']:,} cached)" if usage.get("cached_tokens") else ""
    price = f", {dollars(cost)}" if (cost := usage.get("cost")) else ""
    return f"{read:,} tokens in{cached}, {written:,} out{price}" if read or written else ""


def dollars(amount: float) -> str:
    """Write an amount in US dollars. A small one gets more digits, so that it is not zero."""
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def replacement(event: SurfaceReplaced) -> str | None:
    """What happened to the history, unless it is only bookkeeping."""
    turns = plural(len(event.get("turns", ())), "turn")
    return {
        "compaction": "Compacted: the model now sees a summary of the older history.",
        "refusal": "What the provider refused was removed from the history that the model sees.",
        "rewind": f"Rewound the conversation by {turns}.",
        "restore": f"Undid a rewind of {turns}.",
    }.get(event.get("reason", ""))


def abbreviated(path: str) -> str:
    """Write the user's home folder as `~`."""
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if f"{path}/".startswith(f"{home}/") else path


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, as in `2 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Write a duration in minutes and seconds."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def window(used: int, size: int | None) -> str:
    """How full the model's window is."""
    if size:
        return f"{min(round(100 * used / size), 100)}% of window"
    return f"{used / 1000:.1f}k tokens" if used else ""


def rewinding(preview: Mapping[str, Any], *, conversation: bool, overwritten: int = 0) -> str:
    """What a rewind would do."""
    turns = [f"undoes {plural(preview['turns'], 'turn')}"] if conversation else []
    files = len(preview["files"]) + overwritten
    changes = f"changes {plural(files, 'file') if files else 'no file'}"
    left = len(preview["conflicts"]) + len(preview["not_covered"]) - overwritten
    rest = f" It leaves {plural(left, 'other path')} unchanged." if left else ""
    return f"This {' and '.join([*turns, changes])}.{rest}"


def age(moment: str) -> str:
    """How long ago an ISO 8601 time was, in its largest unit."""
    from datetime import datetime

    then = datetime.fromisoformat(moment)
    seconds = int((datetime.now(then.tzinfo) - then).total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length} {unit} ago"
    return "just now"


def background_rows(commands: Iterable[BackgroundCommand]) -> Iterator[tuple[str, str, str]]:
    """Yield the id, the URLs and the command line of each background command."""
    for each in commands:
        urls = " ".join(f"http://127.0.0.1:{port}" for port in each["ports"])
        yield str(each["id"]), urls or "-", " ".join(each["command"].split())

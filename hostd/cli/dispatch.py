"""Finds the module of a subcommand and runs it.

A subcommand is a module with `configure(parser)` and `run(args) -> int`. Its docstring is its
help: the first line a summary, the rest examples. Plugins add theirs through entry points, which
are slow to list, so they are looked at only for help and for names that are not built in. A
plugin's module may set `NOT_LOADED`: the message for when the Host lacks a method that it calls.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from typing import TYPE_CHECKING, Protocol, cast

from hostd.build import VERSION
from hostd.client import ClientError, RpcError, UsageError
from hostd.client.terminal import columns, table

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Each is the module of that name in hostd.cli.commands.
COMMANDS = {
    "run": "Do one task and print the answer",
    "exec": "Do one task as `codex exec` does",
    "review": "Review changes, read-only",
    "chat": "Chat in this folder (the default)",
    "resume": "Continue an earlier session",
    "sessions": "List, search, export or delete sessions",
    "rewind": "Restore a session and its files to before a turn",
    "fork": "Copy a session",
    "login": "Store a provider's key",
    "import": "Import settings and sessions from Codex",
    "policy": "Show the rules, or check a command against them",
    "trust": "Trust this project's rules",
    "audit": "Show, export or verify the audit record",
    "doctor": "Check the setup, and say how to fix problems",
    "status": "Show the daemon's state",
    "plugin": "List, load, install, write and check plugins",
    "ps": "List or stop background commands",
    "resources": "Show everything that the daemon owns",
    "serve": "Run the daemon in the foreground",
    "stop": "Stop the daemon",
    "restart": "Restart the daemon, and keep its turns running",
    "call": "Call any RPC method",
    "rpc": "Bridge stdin and stdout to the daemon's socket",
    "completion": "Print a shell's completion script",
}

_OTHER_NAMES = {"e": ["exec"], "logout": ["login --remove"], "version": ["--version"]}

_EXAMPLES = """\
examples:
  hostd run "fix the failing test"
  git diff | hostd run "review this"
  hostd resume --last "now commit it"
  hostd call plugin.list

`hostd COMMAND --help` says more. Files are kept in $HOSTD_HOME, by default ~/.hostd."""


class Subcommand(Protocol):
    """The functions that a subcommand's module provides."""

    def configure(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, args: argparse.Namespace) -> int: ...


def dispatch(argv: Sequence[str]) -> int:
    """Run the subcommand that `argv` names, or else the chat. Return its exit code."""
    match list(argv):
        case ["-V" | "--version", *_]:
            print(f"hostd {VERSION}")
            return 0
        case ["-h" | "--help", *_] | ["help"]:
            _print_help()
            return 0
        case ["help", name, *_]:
            return _run(name, ["--help"])
        case [name, *rest] if not (name.startswith("-") or _is_task(name)):
            return _run(name, rest)
        case options:
            _refuse_late_command(options)
            return _run("chat", options)


def _is_task(word: str) -> bool:
    """Whether the first argument is a task and not a command.

    That is so if it has a space, or is not ASCII (some languages use no spaces). It applies only at
    a terminal: a script must name its command.
    """
    return (len(word.split()) > 1 or not word.isascii()) and sys.stdin.isatty()


def _refuse_late_command(argv: list[str]) -> None:
    """Refuse `-m M resume`. Codex accepts it, but here `resume` would be sent to the model."""
    task = parser_of("chat").parse_known_args(argv)[0].task
    if task and task[0] in (*COMMANDS, *_OTHER_NAMES):
        import shlex

        argv.remove(task[0])
        name = _OTHER_NAMES.get(task[0], task)[0]
        raise UsageError(f"Options go after the command, as in `hostd {name} {shlex.join(argv)}`.")


def command_names() -> list[str]:
    """Return the names of all subcommands, including those of plugins."""
    return [*COMMANDS, *_added_by_plugins()]


def _run(name: str, argv: list[str]) -> int:
    command = _load(name)
    try:
        return command.run(_parse(parser_of(name), argv))
    except RpcError as error:
        if error.kind == "method_not_found" and (advice := getattr(command, "NOT_LOADED", None)):
            raise ClientError(advice) from None
        raise
    except FileNotFoundError:
        from hostd.cli.options import folder

        folder(None)  # which raises a clearer error, if what is missing is the current folder
        raise


def parser_of(name: str) -> argparse.ArgumentParser:
    """Build the argument parser of a subcommand."""
    command = _load(name)
    summary, _, examples = (command.__doc__ or "").partition("\n")
    parser = argparse.ArgumentParser(
        prog=f"hostd {name}",
        description=summary,
        epilog=examples.strip("\n"),
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
            prog, max_help_position=28, width=min(columns(sys.stdout) or 100, 100)
        ),
    )
    command.configure(parser)
    return parser


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    args, left_over = parser.parse_known_args(argv)
    if not left_over:
        return args
    try:
        return parser.parse_intermixed_args(argv)  # as in `resume ID --model M TASK`
    except TypeError:  # which a parser with subcommands of its own does not support
        return parser.parse_args(argv)


def _load(name: str) -> Subcommand:
    if name in COMMANDS:
        module = f"{name}_" if iskeyword(name) else name
        return cast("Subcommand", import_module(f"hostd.cli.commands.{module}"))
    added = _added_by_plugins()
    if name in added:
        return _load_added(added[name])
    from difflib import get_close_matches

    if near := _OTHER_NAMES.get(name) or get_close_matches(name, [*COMMANDS, *added], n=1):
        raise UsageError(f"There is no command {name!r}. Did you mean `hostd {near[0]}`?")
    raise UsageError(
        f"There is no command {name!r}. Give a task with `hostd run TASK`, or see `hostd --help`."
    )


def _added_by_plugins() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    found = entry_points(group="hostd.commands")
    return {entry.name: entry for entry in found if entry.name not in COMMANDS}


def _load_added(entry: EntryPoint) -> Subcommand:
    try:
        return cast("Subcommand", entry.load())
    except Exception as error:
        raise ClientError(f"Cannot load {entry.value}: {error!r}") from error


def _print_help() -> None:
    summaries = dict(COMMANDS)
    for name, entry in sorted(_added_by_plugins().items()):
        try:
            summaries[name] = (_load_added(entry).__doc__ or "").partition("\n")[0].rstrip(".")
        except ClientError as error:
            summaries[name] = str(error)
    print("usage: hostd [COMMAND] [OPTIONS]\n       hostd --version\n\ncommands:")
    table(("", name, summary) for name, summary in summaries.items())
    print(f"\n{_EXAMPLES}")

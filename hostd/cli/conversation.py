"""Takes tasks line by line, where the chat cannot be drawn: in a pipe, or at a dumb terminal."""

import os
import re
import sys
from collections.abc import Iterable, Iterator

from hostd.cli.turns import TurnClient
from hostd.client import RpcError
from hostd.client.terminal import plain, warn

SLASH_COMMAND = re.compile(r"/([^\s/]*)(?:\s+(.*))?", re.DOTALL)
"""A command's name and its text. A path such as /usr/bin is none."""


def can_draw() -> bool:
    """Whether the terminal can show the full chat."""
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def typed_tasks() -> Iterator[str]:
    """Yield each line that the user types, until the input ends or they exit."""
    prompt = "\n> " if sys.stdin.isatty() else ""
    while True:
        try:
            print(prompt, end="", file=sys.stderr, flush=True)
            line = input().strip()
        except (EOFError, KeyboardInterrupt) as ending:
            if not prompt and isinstance(ending, KeyboardInterrupt):
                raise
            print(prompt[:1], end="", file=sys.stderr)
            return
        if line in ("/exit", "/quit"):
            return
        if line:
            yield line


def converse(turns: TurnClient, tasks: Iterable[str]) -> int:
    """Run each task as a turn. Without a terminal, stop at the first that does not complete."""
    attended = sys.stdin.isatty()
    for task in tasks:
        try:
            command = SLASH_COMMAND.fullmatch(task)
            code = turns.command(command[1], command[2] or "") if command else turns.run(task)
        except RpcError as error:
            warn(str(error))
            code = 1
        if code and not attended:
            return code
    return 0


def say_how_to_resume(session_id: str) -> None:
    """At a terminal, print the command that continues the session."""
    if sys.stderr.isatty():
        print(f"Continue with: hostd resume {plain(session_id)}", file=sys.stderr)

"""Take one task after another in a new session. Plain `hostd` does the same.

Each line is a task. Ctrl-C cancels a turn, and Ctrl-D or /exit leaves.
"""

import argparse
import os
import sys
from itertools import chain

from hostd.cli import options
from hostd.cli.conversation import converse, say_how_to_resume, typed_tasks
from hostd.cli.questions import open_terminal
from hostd.cli.screen import Screen
from hostd.cli.turns import Turns
from hostd.client import UsageError, connect


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_folder_option(parser)
    options.add_session_options(parser)


def run(args: argparse.Namespace) -> int:
    cwd = options.folder(args.cwd)
    with connect() as client, open_terminal() as terminal:
        if sys.stdin.isatty():
            Screen(sys.stderr).line(f"Working in {cwd}. Type a task; Ctrl-D leaves.", "dim")
        tasks = typed_tasks()
        if (first := next(tasks, None)) is None:
            if sys.stdin.isatty():
                return 0
            raise UsageError("No task came on stdin. See `hostd --help`.")
        session = client.create_session(cwd, env=os.environ, **options.settings(args))
        turns = Turns(client, session["session_id"], terminal, verbose=args.verbose)
        try:
            return converse(turns, chain([first], tasks))
        finally:
            say_how_to_resume(session["session_id"])

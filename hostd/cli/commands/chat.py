"""Chat in a new session. Plain `hostd` does the same.

examples:
  hostd
  hostd -m ollama:qwen3 "explain this project"

In the chat, /help lists commands and keys. With no terminal, each line of stdin is a task.
"""

import argparse
import os
from itertools import chain

from hostd.cli import options
from hostd.cli.conversation import can_draw, converse, say_how_to_resume, typed_tasks
from hostd.cli.questions import open_terminal
from hostd.cli.task import read_image
from hostd.cli.turns import TurnClient
from hostd.cli.worktree import add_worktree_option, working_folder
from hostd.client import UsageError, connect


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="*", metavar="TASK", help="the first message")
    options.add_folder_option(parser)
    add_worktree_option(parser)
    options.add_session_options(parser)
    options.add_image_option(parser)


def run(args: argparse.Namespace) -> int:
    with working_folder(connect, options.folder(args.cwd), worktree=args.worktree) as cwd:
        return (_draw if can_draw() else _line_by_line)(args, cwd, " ".join(args.task))


def _draw(args: argparse.Namespace, cwd: str, task: str) -> int:
    images = [read_image(name) for name in args.image]
    with connect() as client:
        session = client.create_session(cwd, env=os.environ, **options.settings(args))
    from hostd.cli.chat import open_chat

    return open_chat(
        session["session_id"], fresh=True, verbose=args.verbose, task=task, images=images
    )


def _line_by_line(args: argparse.Namespace, cwd: str, task: str) -> int:
    if args.image:
        raise UsageError("With no terminal, attach a picture with `hostd run --image`.")
    tasks = typed_tasks()
    if not (first := task or next(tasks, None)):
        raise UsageError("No task came on stdin. See `hostd --help`.")
    with connect(reconnect=False) as client, open_terminal() as terminal:
        session = client.create_session(cwd, env=os.environ, **options.settings(args))
        turns = TurnClient(client, session["session_id"], terminal, verbose=args.verbose)
        try:
            return converse(turns, chain([first], tasks))
        finally:
            say_how_to_resume(session["session_id"])

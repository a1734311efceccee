"""Do one task. Progress goes to stderr and the answer to stdout.

examples:
  hostd run "fix the failing test"
  git diff | hostd run "review this" > review.md
  hostd run --session notes "what did we decide?"
  hostd run --output-schema verdict.json -o result.json "is this safe to merge?"
  hostd run --no-daemon --json --approval never "update the changelog"

Exits with 0 if the turn completed, 1 if it failed, 2 for wrong usage and 130 if it was aborted.
"""

import argparse
import os
from contextlib import ExitStack, nullcontext

from hostd.cli import options
from hostd.cli.conversation import say_how_to_resume
from hostd.cli.questions import open_terminal
from hostd.cli.task import gather
from hostd.cli.turns import TurnClient, session_client
from hostd.cli.worktree import add_worktree_option, working_folder
from hostd.client import RpcError, SyncClient, UsageError
from hostd.client.terminal import warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "task", nargs="*", metavar="TASK", help="what to do; piped input is added, `-` waits for it"
    )
    options.add_folder_option(parser)
    add("--session", metavar="ID", help="continue this session, or create one with this ID")
    add_worktree_option(parser)
    options.add_session_options(parser)
    options.add_image_option(parser)
    options.add_answer_options(parser)
    add("--json", action="store_true", help="print events as JSON lines, in place of the answer")
    options.add_private_option(parser)


def run(args: argparse.Namespace) -> int:
    cwd, answer = options.folder(args.cwd), options.answer_options(args)
    with ExitStack() as stack:
        terminal = stack.enter_context(open_terminal())
        task = gather(args.task, args.image, attended=terminal is not None)
        client = stack.enter_context(session_client(private=args.no_daemon))
        known = bool(args.session) and _reopen(client, args, cwd)
        cwd = stack.enter_context(
            working_folder(lambda: nullcontext(client), cwd, worktree=args.worktree)
        )
        session_id = args.session if known else _create(client, args, cwd)
        turns = TurnClient(
            client, session_id, terminal, as_json=args.json, verbose=args.verbose, answer=answer
        )
        code = turns.run(task, after=None if known else 0)
    say_how_to_resume(session_id)
    return code


def _reopen(client: SyncClient, args: argparse.Namespace, cwd: str) -> bool:
    try:
        session = client.get_session(args.session)
    except RpcError as error:
        if error.kind != "not_found":
            raise
        warn(f"Beginning a new session named {args.session}.")
        return False
    if args.worktree:
        raise UsageError(
            f"--worktree is for a new session. {args.session} works in {session['cwd']}."
        )
    if args.cwd and session["cwd"] != cwd and session.get("cwd_exists", True):
        raise UsageError(
            f"That session works in {session['cwd']}. Leave out --cwd or --session, or move it"
            f" with `hostd resume {args.session} -C DIR`."
        )
    if (own := options.folder_of(session, args.cwd)) != cwd:
        warn(f"This session works in {own}.")
    for damage in session["damage"]:
        warn(damage)
    options.apply_settings(client, args.session, args)
    return True


def _create(client: SyncClient, args: argparse.Namespace, cwd: str) -> str:
    settings = options.settings(args)
    created = client.create_session(cwd, session_id=args.session, env=os.environ, **settings)
    return created["session_id"]

"""Have changes reviewed, read-only. Findings go to stdout, by file and line.

examples:
  hostd review                       the uncommitted changes
  hostd review --base main           all since this branch left main
  hostd review --commit HEAD "look at the locking"
  hostd review --base main -o findings.json

Exits with 0 if the review completed, whatever it found, and otherwise as `hostd run` does.
"""

import argparse
import os

from hostd.cli import options
from hostd.cli.conversation import say_how_to_resume
from hostd.cli.questions import open_terminal
from hostd.cli.task import gather
from hostd.cli.turns import TurnClient, session_client
from hostd.client import RpcError, UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="*", metavar="INSTRUCTIONS", help="what to look for; `-` reads stdin")
    add_targets(parser)
    options.add_folder_option(parser)
    options.add_session_options(parser)
    add("-o", "--output", metavar="FILE", help="also write the findings to FILE, as JSON")
    add("--json", action="store_true", help="print events as JSON lines, in place of the findings")
    options.add_private_option(parser)


def add_targets(parser: argparse.ArgumentParser) -> None:
    """Add the options that say which changes to review."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--uncommitted", action="store_true", help="staged, unstaged and untracked changes")
    add("--base", metavar="BRANCH", help="the changes since this branch left BRANCH")
    add("--commit", metavar="ID", help="the changes of one commit")
    parser.add_argument("--title", help="a title for the session")


def target(args: argparse.Namespace) -> dict[str, object]:
    """Return the parameters of `review.run` that the options give."""
    if "" in (args.base, args.commit):  # an unset variable in a script
        raise UsageError("The name of the branch or commit is empty.")
    words = gather(args.task, attended=True) if "-" in args.task else " ".join(args.task)
    named = {"base": args.base, "commit": args.commit, "uncommitted": args.uncommitted}
    return {**named, "instructions": words}


def run(args: argparse.Namespace) -> int:
    cwd, wanted = options.folder(args.cwd), target(args)
    answer = options.AnswerOptions(file=options.answer_file(args.output))
    with open_terminal() as terminal, session_client(private=args.no_daemon) as client:
        settings = {"cwd": cwd, "env": os.environ, "title": args.title, **options.settings(args)}
        session_id = client.call("session.create", settings)["session_id"]
        turns = TurnClient(
            client, session_id, terminal, as_json=args.json, verbose=args.verbose, answer=answer
        )
        try:
            code = turns.review(wanted, save_json=True)
        except RpcError:
            client.call("session.delete", {"session_id": session_id})  # nothing happened in it
            raise
    say_how_to_resume(session_id)
    return code

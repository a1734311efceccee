"""Copy a session, to try a different approach. Prints the new session's ID.

examples:
  hostd resume "$(hostd fork)"       this folder's newest session
  hostd fork 7f3a --turns 2          without its last two turns

Files are not copied: both sessions work in the same folder.
"""

import argparse

from hostd.cli.finding import find, turn_from_the_end
from hostd.client import connect
from hostd.client.terminal import plain


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session (default: this folder's newest)")
    add("-n", "--turns", type=int, default=0, metavar="N", help="leave out the last N turns")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        session = find(client, args.id)
        before = turn_from_the_end(session, args.turns) if args.turns else None
        params = {"session_id": session["session_id"], "before_turn": before}
        print(plain(client.call("session.fork", params)["session_id"]))
    return 0

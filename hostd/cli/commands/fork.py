"""Copy a session, to try a different approach. Prints the new session's ID.

examples:
  hostd resume "$(hostd fork)"       this folder's newest session
  hostd fork 7f3a --turns 2          without its last two turns

Files are not copied: both sessions work in the same folder, unless you pass -C.
"""

import argparse

from hostd.cli import options
from hostd.cli.finding import find, turn_from_the_end
from hostd.client import connect
from hostd.client.terminal import plain, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session (default: this folder's newest)")
    add("-n", "--turns", type=int, default=0, metavar="N", help="leave out the last N turns")
    options.add_folder_option(parser, "the copy works in DIR")


def run(args: argparse.Namespace) -> int:
    cwd = options.folder(args.cwd) if args.cwd else None
    with connect() as client:
        session = find(client, args.id)
        before = turn_from_the_end(session, args.turns) if args.turns else None
        params = {"session_id": session["session_id"], "before_turn": before}
        copy = client.call("session.fork", params)["session_id"]
        if not client.call("session.update", {"session_id": copy, "cwd": cwd})["cwd_exists"]:
            warn(
                f"The working folder {session['cwd']} no longer exists."
                f" Go on in another with `hostd resume {copy} -C DIR`."
            )
    print(plain(copy))
    return 0

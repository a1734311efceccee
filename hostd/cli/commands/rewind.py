"""Restore a session to before a turn: the conversation, the files or both.

examples:
  hostd rewind                       the last turn of this folder's newest session
  hostd rewind 7f3a --list
  hostd rewind 7f3a -n 3 --only files
  hostd rewind 7f3a --undo

It takes back only what the agent did. It shows what it would change, and asks.
With no terminal and no --yes, it only shows.
"""

import argparse
import sys
from typing import Any

from hostd.cli.changes import change_lines
from hostd.cli.describe import age, plural, rewinding
from hostd.cli.finding import find, turn_from_the_end
from hostd.cli.questions import confirm
from hostd.cli.screen import Screen
from hostd.client import UsageError, connect
from hostd.client.terminal import one_line, table


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session (default: this folder's newest)")
    add("--only", choices=["conversation", "files"], help="leave the other as it is")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("-n", "--turns", type=int, default=1, metavar="N", help="go back N turns (default: 1)")
    add(
        "--overwrite",
        action="append",
        default=[],
        metavar="PATH",
        help="change this file though it is a conflict",
    )
    add("--overwrite-all", action="store_true", help="change every conflicting file")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="list the turns, each with its N")
    add("--undo", action="store_true", help="undo the last rewind, or the last N")


def run(args: argparse.Namespace) -> int:
    screen = Screen(sys.stdout)
    with connect() as client:
        session = find(client, args.id)
        named = {"session_id": session["session_id"]}
        if args.list:
            turns = enumerate(reversed(client.call("rewind.turns", named)["turns"]), 1)
            table((number, age(turn["time"]), turn["text"][:200]) for number, turn in turns)
            return 0
        conversation = args.only != "files" and not args.undo
        if args.undo:
            methods, params = ("rewind.preview_undo", "rewind.undo"), {**named, "steps": args.turns}
        else:
            methods = "rewind.preview", "rewind.apply"
            what = {"conversation": conversation, "files": args.only != "conversation"}
            params = {**named, **what, "turn_id": turn_from_the_end(session, args.turns)}
        preview = client.call(methods[0], params)
        overwrite = _chosen(preview, args)
        screen.line(f"Session {session['session_id']}: {one_line(session['title'] or '')}", "bold")
        for line, style in change_lines(preview):
            screen.line(line, style)
        screen.line(rewinding(preview, conversation=conversation, overwritten=len(overwrite)))
        if preview["conflicts"] and not overwrite:
            screen.line(
                "To change a conflicting file too, add --overwrite PATH or --overwrite-all."
            )
        if not args.yes:
            confirm("Undo?" if args.undo else "Rewind?")
        params |= {"revision": preview["revision"], "overwrite": overwrite}
        done = client.call(methods[1], params)
        if args.undo:
            screen.line(f"Undid the rewind, and restored {plural(len(done['files']), 'file')}.")
        elif done["turns"] or done["files"]:
            screen.line(f"Rewound. To undo: hostd rewind {session['session_id']} --undo")
        else:
            screen.line("Done. No file changed.")
    return 0


def _chosen(preview: dict[str, Any], args: argparse.Namespace) -> list[str]:
    conflicts = [conflict["path"] for conflict in preview["conflicts"]]
    if unknown := set(args.overwrite).difference(conflicts):
        raise UsageError(f"{min(unknown)} is not a conflict. Write the path as the preview does.")
    return conflicts if args.overwrite_all else sorted(set(args.overwrite))

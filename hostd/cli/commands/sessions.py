"""List sessions, newest first.

examples:
  hostd sessions --here
  hostd sessions -n 1000 --json
"""

import argparse
from pathlib import Path

from hostd.cli.describe import age
from hostd.cli.options import folder
from hostd.client import UsageError, connect
from hostd.client.terminal import table, to_json, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--here", action="store_true", help="only those of this folder")
    add("-n", "--limit", type=int, default=20, metavar="N", help="at most N (default: 20)")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if args.limit < 1:
        raise UsageError("--limit must be at least 1.")
    with connect() as client:
        found = client.list_sessions(cwd=folder(None) if args.here else None, limit=args.limit + 1)
    sessions = found["sessions"][: args.limit]
    if args.json:
        print(to_json({"sessions": sessions}, indent=2))
    elif sessions:
        rows = [
            (
                session["session_id"],
                "running" if session["running"] else age(session["updated"]),
                _abbreviated(Path(session["cwd"])),
                session["title"],
            )
            for session in sessions
        ]
        table([("ID", "UPDATED", "FOLDER", "TITLE"), *rows])
    else:
        warn("No sessions yet. Begin one with `hostd run TASK`.")
    if len(found["sessions"]) > args.limit:
        warn("There are older ones: raise --limit to see them.")
    return 0


def _abbreviated(path: Path) -> Path:
    return "~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path

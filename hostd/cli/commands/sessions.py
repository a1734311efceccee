"""List sessions, newest first; or search, export or delete them.

examples:
  hostd sessions --here
  hostd sessions search flaky test
  hostd sessions export 7f3a > notes.md
  hostd sessions delete 7f3a 91bc
"""

import argparse
from functools import partial

from hostd.cli.describe import abbreviated, age, plural
from hostd.cli.finding import find
from hostd.cli.options import folder
from hostd.cli.questions import confirm
from hostd.client import SyncClient, UsageError, connect
from hostd.client.terminal import one_line, plain, table, to_json, warn
from hostd.client.types import SessionSummary


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION")
    listing = actions.add_parser("list", help="the newest (the default)")
    search = actions.add_parser("search", help="those in which one message has every WORD")
    search.add_argument("words", nargs="+", metavar="WORD")
    search.set_defaults(act=_search)
    for each in (parser, listing, search):
        add = partial(each.add_argument, default=argparse.SUPPRESS)  # before or after the action
        add("--here", action="store_true", help="only those of this folder")
        add("-n", "--limit", type=int, metavar="N", help="at most N (default: 20)")
        add("--json", action="store_true", help="print JSON")
    parser.set_defaults(act=_list, here=False, limit=20, json=False)

    export = actions.add_parser("export", help="print one as Markdown")
    export.add_argument("id", nargs="?", metavar="ID", help="by default this folder's newest")
    export.set_defaults(act=_export)

    delete = actions.add_parser("delete", help="remove permanently, with checkpoints and memories")
    delete.add_argument("ids", nargs="+", metavar="ID")
    delete.add_argument("-y", "--yes", action="store_true", help="do not ask; takes whole IDs")
    delete.set_defaults(act=_delete)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.limit < 100_000:
        raise UsageError("--limit must be from 1 to 99999.")
    with connect() as client:
        args.act(client, args)
    return 0


def _list(client: SyncClient, args: argparse.Namespace) -> None:
    found = client.list_sessions(cwd=folder(None) if args.here else None, limit=args.limit + 1)
    _show(found["sessions"], args, "title", "No sessions yet. Begin one with `hostd`.")


def _search(client: SyncClient, args: argparse.Namespace) -> None:
    query = {"query": " ".join(args.words), "limit": 100_000 if args.here else args.limit + 1}
    found = client.call("session.search", query)["sessions"]
    if args.here:
        found = [session for session in found if session["cwd"] == folder(None)]
    _show(found, args, "snippet", "No message has all of those words.")


def _show(found: list[SessionSummary], args: argparse.Namespace, last: str, if_none: str) -> None:
    sessions = found[: args.limit]
    if args.json:
        print(to_json({"sessions": sessions}, indent=2))
    elif sessions:
        rows = [
            (
                session["session_id"],
                "running" if session.get("running") else age(session["updated"]),
                abbreviated(session["cwd"]),
                session.get(last),
            )
            for session in sessions
        ]
        table([("ID", "UPDATED", "FOLDER", last.upper()), *rows])
    else:
        warn(if_none)
    if len(found) > args.limit:
        warn("There are older ones: raise --limit to see them.")


def _export(client: SyncClient, args: argparse.Namespace) -> None:
    named = {"session_id": find(client, args.id)["session_id"]}
    after = 0
    while after is not None:
        page = client.call("session.export", named | {"after": after})
        print(plain(page["markdown"]), end="")
        after = page["next"]


def _delete(client: SyncClient, args: argparse.Namespace) -> None:
    titles = {(s := find(client, name))["session_id"]: s["title"] for name in args.ids}
    if args.yes and (part := next((name for name in args.ids if name not in titles), None)):
        raise UsageError(f"With --yes, give the whole ID. {part!r} is only a part of one.")
    for session_id, title in titles.items():
        print(one_line(f"{session_id} {title or ''}"), flush=True)
    if not args.yes:
        confirm(f"Delete {plural(len(titles), 'session')} permanently?")
    for session_id in titles:
        client.call("session.delete", {"session_id": session_id})
    print(f"Deleted {plural(len(titles), 'session')}.")

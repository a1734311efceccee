"""List the commands that agents have left running, such as servers; or stop them.

examples:
  hostd ps
  hostd ps stop 12
"""

import argparse

from hostd.cli.describe import background_rows
from hostd.client import connect
from hostd.client.terminal import table, to_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(ids=[])
    stop = parser.add_subparsers(metavar="ACTION").add_parser("stop", help="stop commands")
    stop.add_argument("ids", nargs="+", type=int, metavar="ID")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        for id in args.ids:
            client.background_stop(id=id)
            print(f"Stopped {id}.")
        if args.ids:
            return 0
        listed = client.background_list()
    if args.json:
        print(to_json(listed, indent=2))
    elif commands := listed["commands"]:
        rows = zip(commands, background_rows(commands), strict=True)
        header = "ID", "SESSION", "URL", "COMMAND"
        table([header, *((id, each["session_id"], *rest) for each, (id, *rest) in rows)])
    else:
        print("No background command is running.")
    return 0

"""Stop the daemon, and return once it has exited. Running turns are aborted; sessions are kept.

examples:
  hostd stop
  hostd stop --turns
"""

import argparse

from hostd.cli.describe import plural
from hostd.client import Disconnected, SyncClient, stop_daemon


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--turns", action="store_true", help="cancel all running turns, and leave the daemon up"
    )


def run(args: argparse.Namespace) -> int:
    said = _cancel_turns() if args.turns else stop_daemon() and "Stopped."
    print(said or "No daemon was running.")
    return 0


def _cancel_turns() -> str | None:
    try:
        client = SyncClient(start=False, reconnect=False)
    except Disconnected:
        return None
    with client:
        count = client.call("turn.cancel_all")["cancelled"]
    return f"Cancelled {plural(count, 'turn')}."

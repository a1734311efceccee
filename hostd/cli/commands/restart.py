"""Restart the daemon as this build. Running turns go on in it, and clients stay attached.

Running calls finish first. Ctrl-C calls the restart off while it waits for them.

examples:
  hostd restart
  hostd restart --now
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress

from hostd.cli.describe import plural
from hostd.client import ClientError, RpcError, SyncClient, connect, hand_over, stop_daemon
from hostd.client.lifecycle import is_alive
from hostd.client.terminal import fit, one_line, warn
from hostd.home import Home

_SHOWN = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--now", action="store_true", help="abort the running turns")


def run(args: argparse.Namespace) -> int:
    turns = 0
    if args.now:
        stop_daemon()
    elif is_alive(Home()):
        turns = _hand_over()
    with connect() as client:
        went_on = f" It took over {plural(turns, 'turn')}." if turns else ""
        print(f"Running as process {client.info()['pid']}.{went_on}")
    return 0


def _hand_over() -> int:
    named: set[int] = set()

    def name_background_commands() -> None:
        with suppress(RpcError):  # their plugin is not loaded
            for each in client.call("background.list")["commands"]:
                if each["id"] not in named:
                    named.add(each["id"])
                    command = fit(one_line(each["command"]), 100)
                    warn(f"This ends a background command of {each['session_id']}: {command}")

    def show(work: Sequence[str]) -> None:
        more = [f"and {len(work) - _SHOWN} more"] if work[_SHOWN:] else []
        warn(f"Waiting for {'; '.join([*work[:_SHOWN], *more])}")
        name_background_commands()

    with SyncClient(reconnect=False) as client:
        name_background_commands()
        if (turns := hand_over(client, None, show)) is not None:
            return turns
        if client.info()["turns"]:
            raise ClientError(
                "This daemon is too old to hand its turns over. Try again when they have ended,"
                " or abort them with `hostd restart --now`."
            )
    stop_daemon()
    return 0

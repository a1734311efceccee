"""Stop the daemon and start it again. Running turns are aborted; sessions are kept."""

import argparse

from hostd.client import connect, stop_daemon


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(args: argparse.Namespace) -> int:
    stop_daemon()
    with connect() as client:
        print(f"Running as process {client.info()['pid']}.")
    return 0

"""Stop the daemon, and return once it has gone. Running turns are aborted; sessions are kept."""

import argparse

from hostd.client import stop_daemon


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(args: argparse.Namespace) -> int:
    print("Stopped." if stop_daemon() else "No daemon was running.")
    return 0

"""Run the daemon in the foreground, until SIGTERM or Ctrl-C.

This is for a service manager. Other commands start the daemon by themselves, and one started that
way exits after 30 idle minutes.
"""

import argparse

from hostd.home import Home


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(args: argparse.Namespace) -> int:
    from hostd.daemon import serve  # slow to import, and `--help` does not need it

    return serve(Home())

"""Runs the leak check in this process, apart from the user's daemon and home."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from hostd.cli.commands.call import parse_params
from hostd.cli.describe import plural
from hostd.client.terminal import plain, warn

from .lifecycle import name_or_path


def check(args: argparse.Namespace) -> NoReturn:
    """Load and unload a plugin 20 times in a scratch Host. Exits with 1 naming each leak."""
    import asyncio
    import tempfile

    from hostd import logs
    from hostd.home import Home
    from hostd.testing.cycling import find_leaks
    from runtime_bridge import HostError
    from runtime_bridge.kernel import kill_descendants

    words = (text.strip().partition(" ") for text in args.call)
    calls = [(method, parse_params(params or "{}")) for method, _, params in words]
    config = Path(args.config).read_bytes() if args.config else b""
    with tempfile.TemporaryDirectory(prefix="hostd-check-") as scratch:
        home = Home(scratch)
        home.config.write_bytes(config)
        logs.configure(home, also_to_terminal=False)
        finding = find_leaks(home.path, name_or_path(args.plugin), calls)
        try:
            code = _report(args.plugin, *asyncio.new_event_loop().run_until_complete(finding))
        except HostError as error:
            warn(str(error))
            code = 1
        finally:
            kill_descendants(os.getpid())
    sys.stdout.flush()
    os._exit(code)  # an ordinary exit would wait for a leaked thread


def _report(plugin: str, cycles: int, leaks: list[str]) -> int:
    for leak in leaks:
        print(plain(leak.removeprefix(f"{Path.cwd()}/")))
    found = plural(len(leaks), "problem") if leaks else "nothing left behind"
    print(plain(f"{plugin}: {found} after {plural(cycles, 'cycle')}"))
    return int(bool(leaks))

"""Runs the leak check in this process, apart from the user's daemon and home."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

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
    from hostd.loader.environments import Packages
    from hostd.testing.cycling import find_leaks
    from runtime_bridge import HostError
    from runtime_bridge.kernel import adopt_orphans, kill_descendants

    calls, tools = _parse_calls(args.call), _parse_calls(args.tool)
    plugin = name_or_path(args.plugin)
    config = Path(args.config).read_bytes() if args.config else b""
    with tempfile.TemporaryDirectory(prefix="hostd-check-") as scratch:
        (home := Home(Path(scratch, "home"))).create()
        if isinstance(plugin, str):
            Packages(home.packages).borrow(plugin, Packages(Home().packages))
        home.config.write_bytes(config)
        logs.configure(home, also_to_terminal=False)
        adopt_orphans()  # so that a process which leaves its parent is still found
        finding = find_leaks(home.path, plugin, calls, tools)
        try:
            code = _report(args.plugin, *asyncio.new_event_loop().run_until_complete(finding))
        except HostError as error:
            warn(str(error))
            code = 1
        finally:
            kill_descendants(os.getpid())
    sys.stdout.flush()
    os._exit(code)  # an ordinary exit would wait for a leaked thread


def _parse_calls(texts: list[str]) -> list[tuple[str, Any]]:
    words = (text.strip().partition(" ") for text in texts)
    return [(name, parse_params(params or "{}")) for name, _, params in words]


def _report(plugin: str, cycles: int, leaks: list[str]) -> int:
    for leak in leaks:
        print(plain(leak.removeprefix(f"{Path.cwd()}/")))
    found = plural(len(leaks), "problem") if leaks else "nothing left behind"
    print(plain(f"{plugin}: {found} after {plural(cycles, 'cycle')}"))
    return int(bool(leaks))

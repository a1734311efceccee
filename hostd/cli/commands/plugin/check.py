"""Runs the leak check in this process, apart from the user's daemon and home."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from hostd.cli.describe import plural
from hostd.client import UsageError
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

    calls = [_parse_call(text) for text in args.call]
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


def _parse_call(text: str) -> tuple[str, Any]:
    method, _, params = text.strip().partition(" ")
    try:
        return method, json.loads(params or "{}")
    except ValueError as error:
        raise UsageError(f"The parameters of {method} are not JSON: {error}.") from None

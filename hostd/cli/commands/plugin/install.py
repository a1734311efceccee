"""The actions that last across restarts."""

import argparse

from hostd.client import connect
from hostd.client.terminal import plain, warn

from .lifecycle import run_installer, summary


def install(args: argparse.Namespace) -> int:
    """Install or upgrade a package in an environment of its own, and load it with no restart."""
    failed = False
    with connect() as client:
        for package in args.packages:
            wanted = [f"--editable={package}", "--"] if args.editable else ["--", package]
            run_installer(client, "install", *wanted, *args.extras)
            for plugin in client.call("plugin.rescan")["plugins"]:
                print(summary(plugin), flush=True)
                failed |= plugin["state"] in ("failed", "active") and bool(plugin["reason"])
    return int(failed)


def uninstall(args: argparse.Namespace) -> int:
    """Unload a plugin, and remove its package or its path in config.toml. Its data stays."""
    return _take_away("plugin.uninstall", args.name, "uninstalled")


def enable(args: argparse.Namespace) -> int:
    """Load a plugin, now and at every start."""
    with connect() as client:
        print(summary(client.call("plugin.enable", {"name": args.name})))
    return 0


def disable(args: argparse.Namespace) -> int:
    """Unload a plugin, and leave it out at every start."""
    return _take_away("plugin.disable", args.name, "disabled")


def _take_away(method: str, name: str, outcome: str) -> int:
    with connect() as client:
        problems = client.call(method, {"name": name})["problems"]
    for problem in problems:
        warn(problem)
    print(plain(f"{name}: {outcome}"))
    return int(bool(problems))

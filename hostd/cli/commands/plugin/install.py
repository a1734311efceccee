"""The actions that last across restarts."""

import argparse
import json
from typing import Any

from hostd.client import ClientError, SyncClient, connect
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
    with connect() as client:
        plugin = _find(client, args.name)
        if plugin["package"] == "hostd":
            raise ClientError(
                f"It is part of hostd. `hostd plugin disable {args.name}` turns it off."
            )
        code = _unload(client, args.name)
        if plugin["package"]:
            run_installer(client, "uninstall", args.name)
            client.call("plugin.rescan")
        else:
            _set(client, args.name, "path", None)
        _set(client, args.name, "enabled", None)
    print(plain(f"{args.name}: uninstalled"))
    return code


def enable(args: argparse.Namespace) -> int:
    """Load a plugin, now and at every start."""
    with connect() as client:
        _switch(client, _find(client, args.name), enabled=True)
        print(summary(client.call("plugin.load", {"name": args.name})))
    return 0


def disable(args: argparse.Namespace) -> int:
    """Unload a plugin, and leave it out at every start."""
    with connect() as client:
        plugin = _find(client, args.name)
        code = _unload(client, args.name)
        _switch(client, plugin, enabled=False)
    print(plain(f"{args.name}: disabled"))
    return code


def _find(client: SyncClient, name: str) -> Any:
    plugins = {each["name"]: each for each in client.list_plugins()["plugins"]}
    if name not in plugins:
        raise ClientError(f"There is no plugin {name!r} (there are: {', '.join(plugins)}).")
    return plugins[name]


def _unload(client: SyncClient, name: str) -> int:
    problems = client.unload_plugin(name)["problems"]
    for problem in problems:
        warn(problem)
    return int(bool(problems))


def _switch(client: SyncClient, plugin: Any, *, enabled: bool) -> None:
    _set(client, plugin["name"], "enabled", enabled)
    table = client.call("config.get")["config"].get("plugins", {}).get(plugin["name"], {})
    if not (plugin["package"] or "path" in table):  # it was loaded by hand
        _set(client, plugin["name"], "path", plugin["source"])


def _set(client: SyncClient, name: str, key: str, value: object) -> None:
    quoted = json.dumps(name, ensure_ascii=False)
    client.call("config.set", {"key": f"plugins.{quoted}.{key}", "value": value})

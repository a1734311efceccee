"""The actions that are one call to the daemon."""

import argparse
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostd.cli.questions import how_to_allow, open_terminal
from hostd.client import RpcError, SyncClient, connect
from hostd.client.terminal import one_line, plain, table, to_json, warn
from hostd.client.types import Decision
from hostd.home import Home


def list_plugins(args: argparse.Namespace) -> int:
    """Show each plugin's state, and the reason for it."""
    with connect() as client:
        plugins = client.call("plugin.list")["plugins"]
    if args.json:
        print(to_json({"plugins": plugins}, indent=2))
        return 0
    rows = [
        (each["name"], _state(each), each["generation"] or "", each["pid"] or "", each["source"])
        for each in plugins
    ]
    table([("NAME", "STATE", "GENERATION", "WORKER", "SOURCE"), *rows])
    if reasons := [f"{each['name']}: {each['reason']}" for each in plugins if each["reason"]]:
        print("", *map(one_line, reasons), sep="\n")
    return 0


def load(args: argparse.Namespace) -> int:
    """Load a plugin into the running daemon."""
    plugin = name_or_path(args.plugin)
    params = {"path": str(plugin)} if isinstance(plugin, Path) else {"name": plugin}
    with connect(reconnect=False) as client:  # a watch ends with its connection
        before = client.list_plugins()["plugins"]
        if isinstance(plugin, Path):
            _install_dependencies(client, plugin)
        try:
            loaded = client.call("plugin.load", params)
        except RpcError as error:
            if not (args.watch and error.kind == "plugin_failed"):
                raise
            loaded = {"name": error.data["plugin"], "state": "failed", "reason": str(error)}
        if loaded in before and loaded["state"] == "active":
            warn(
                f"It was loaded already. `hostd plugin reload {loaded['name']}` runs its new code."
            )
        if args.watch:
            return _watch(client, loaded)
    print(summary(loaded))
    return 0


def reload(args: argparse.Namespace) -> int:
    """Switch to a plugin's newest code. If that fails, the old code keeps running."""
    with connect() as client:
        name = _name(args.name)
        for each in client.list_plugins()["plugins"]:
            if each["name"] == name and not each["package"]:
                _install_dependencies(client, Path(each["source"]))
        print(summary(client.call("plugin.reload", {"name": name})))
    return 0


def unload(args: argparse.Namespace) -> int:
    """Unload a plugin and all that it owns. Exits with 1 if something did not end cleanly."""
    with connect() as client:
        problems = client.unload_plugin(name := _name(args.name))["problems"]
    print(plain(f"{name}: unloaded"), flush=True)
    for problem in problems:
        warn(problem)
    return int(bool(problems))


def name_or_path(word: str) -> str | Path:
    """A bare word is a name, unless a folder of that name holds a plugin."""
    path = Path(word).expanduser()
    holds_code = any((path / file).exists() for file in ("__init__.py", "pyproject.toml"))
    if "/" in word or word.endswith(".py") or holds_code:
        return Path(os.path.abspath(path.parent if path.name == "__init__.py" else path))  # noqa: PTH100
    return word


def summary(plugin: Mapping[str, Any]) -> str:
    """Describe a plugin's state in one line."""
    generation = f", generation {plugin['generation']}" if plugin["state"] == "active" else ""
    reason = f". {plugin['reason'][0].upper()}{plugin['reason'][1:]}" if plugin["reason"] else ""
    return plain(f"{plugin['name']}: {plugin['state']}{generation}{reason}")


def run_installer(client: SyncClient, *arguments: object) -> None:
    """Run the installer with the daemon's Python, and with this user's index and proxy settings."""
    import subprocess

    packages = Home(client.call("host.info")["home"]).packages
    argv = [client.list_plugins()["python"], "-P", "-m", "hostd.loader.installer", packages]
    if subprocess.call([*map(str, argv), *map(str, arguments)]):
        raise SystemExit(1)  # it has said why


def _install_dependencies(client: SyncClient, file: Path) -> None:
    """The daemon would do it too, but it may lack the variables that an installer needs."""
    with suppress(OSError):  # the load will say what is wrong
        if file.is_dir() or b"# /// script" in file.read_bytes():
            run_installer(client, "script", file.resolve())


def _name(word: str) -> str:
    """Return a plugin's name, also when it is given by the path that it was loaded from."""
    plugin = name_or_path(word)
    return plugin if isinstance(plugin, str) else plugin.stem


def _state(plugin: Mapping[str, Any]) -> str:
    draining = ", ".join(map(str, plugin["draining"]))
    return f"{plugin['state']} ({draining} draining)" if draining else str(plugin["state"])


def _watch(client: SyncClient, loaded: Mapping[str, Any]) -> int:
    client.subscribe_approvals()
    source = client.call("plugin.watch", {"name": loaded["name"]})["source"]
    print(summary(loaded), flush=True)
    warn(f"Watching {source}. Ctrl-C stops watching, and leaves the plugin loaded.")
    for notification in client.notifications():
        event = notification["params"]
        if notification["method"] == "plugin.changed":
            print(time.strftime("%H:%M:%S"), summary(event), flush=True)
        elif _asks_to_reload(event, loaded["name"]):
            _ask(client, event)
    return 0


def _asks_to_reload(event: Mapping[str, Any], name: str) -> bool:
    is_the_hosts = event["type"] == "approval.requested" and event["session_id"] is None
    return is_the_hosts and event["tool"] == "plugin.reload" and event["arguments"]["name"] == name


def _ask(client: SyncClient, approval: Mapping[str, Any]) -> None:
    warn(approval["reason"])
    with open_terminal() as terminal:
        if not terminal:
            warn(how_to_allow(approval["approval_id"]))
            return
        decision: Decision = "allow" if terminal.confirm("Reload it?") else "deny"
    with suppress(RpcError):  # another client was first
        client.respond(approval["approval_id"], decision)

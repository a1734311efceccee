"""The commands that show and change servers that exist."""

import argparse
import sys
from collections.abc import Collection
from contextlib import suppress
from getpass import getpass
from pathlib import Path
from typing import Any

from hostd.client import SyncClient, UsageError, connect
from hostd.client.terminal import one_line, plain, table, to_json, warn

Server = dict[str, Any]

_TIMEOUT = 3.0


def show(args: argparse.Namespace) -> int:
    """`hostd mcp list`: show all servers, or one in detail."""
    which = {"name": args.name, "cwd": str(Path.cwd())}
    with connect() as client:
        project = client.call("mcp.project", {"cwd": which["cwd"]})
        for problem in project["problems"]:
            warn(one_line(problem))
        if names := [server["name"] for server in project["servers"] if not server["trusted"]]:
            warn(f"This project also has {plain(', '.join(names))}. See `hostd trust`.")
        with suppress(TimeoutError):
            client.call("mcp.list", which | {"wait": True}, timeout=_TIMEOUT)
        servers: list[Server] = client.call("mcp.list", which)["servers"]
    if args.json:
        print(to_json({"servers": servers}, indent=2))
    elif args.name:
        _print_details(servers[0])
    elif servers:
        print_table(servers)
    else:
        print("No MCP servers yet. Add one with `hostd mcp add` or `hostd mcp import`.")
    return 0


def logs(args: argparse.Namespace) -> int:
    """`hostd mcp logs`: print a server's recent output."""
    with connect() as client:
        for line in client.call("mcp.logs", {"name": args.name})["lines"]:
            print(plain(line))
    return 0


def restart(args: argparse.Namespace) -> int:
    """`hostd mcp restart`: restart a server, and show its state."""
    with connect() as client:
        client.call("mcp.restart", {"name": args.name})
        return report(started(client, [args.name]))


def remove(args: argparse.Namespace) -> int:
    """`hostd mcp remove`: delete a server."""
    with connect() as client:
        client.call("mcp.remove", {"name": args.name})
    print(f"Removed {plain(args.name)}.")
    return 0


def secret(args: argparse.Namespace) -> int:
    """`hostd mcp secret`: store a variable's value in auth.json."""
    value = getpass(f"{args.name}: ") if sys.stdin.isatty() else sys.stdin.read()
    if not value.strip():
        raise UsageError("The value is empty, so nothing was stored.")
    with connect() as client:
        client.call("credentials.set", {"name": args.name, "value": value})
    print(f"Stored {args.name}. The servers that use it restart.")
    return 0


def started(client: SyncClient, names: Collection[str]) -> list[Server]:
    """Return these servers' status, once each has connected or failed."""
    if sys.stderr.isatty():
        print(f"Starting {plain(', '.join(names))} ...", file=sys.stderr)
    return [client.call("mcp.list", {"name": name, "wait": True})["servers"][0] for name in names]


def report(servers: list[Server]) -> int:
    """Print the servers, and return the exit code: 1 if any has failed."""
    print_table(servers)
    return int(any(server["state"] == "failed" for server in servers))


def print_table(servers: list[Server]) -> None:
    """Print one row for each server, and then their errors and warnings."""
    rows = [(s["name"], s["state"], len(s["tools"]), s["network"], s["target"]) for s in servers]
    table([("NAME", "STATE", "TOOLS", "NETWORK", "RUNS"), *rows])
    sys.stdout.flush()
    for server in servers:
        for note in _notes(server):
            warn(f"{server['name']}: {one_line(note)}")


def _print_details(server: Server) -> None:
    keys = ("name", "state", "target", "transport", "protocol", "network", "project")
    workspaces = [("workspace", workspace) for workspace in server["workspaces"]]
    table([*((key, server[key]) for key in keys if server[key]), *workspaces])
    for note in _notes(server):
        print(one_line(note))
    if server["tools"]:
        print()
        table(
            (tool["name"], "read-only" * tool["read_only"], tool["description"])
            for tool in server["tools"]
        )


def _notes(server: Server) -> list[str]:
    skipped = (f"The tool {tool} is left out: {why}." for tool, why in server["skipped"].items())
    return [*filter(None, [server["error"]]), *server["warnings"], *skipped]

"""Trust a project's current rules, so that they can allow calls, and its hooks and MCP servers.

Until then the rules in its .hostd/policy.toml can only forbid and ask, and its hooks and the
servers in its .mcp.json do not run. Any later change must be trusted again.

examples:
  hostd trust
  hostd trust --yes ~/src/app
  hostd trust --server db --allow-host db.example.com
  hostd trust --revoke
"""

import argparse
import json
from collections.abc import Iterable, Mapping
from typing import Any

from hostd.cli.options import folder
from hostd.cli.questions import agrees, confirm
from hostd.client import RpcError, SyncClient, UsageError, connect
from hostd.client.terminal import one_line, plain, visible, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", metavar="DIR", help="a folder of the project (default: this one)")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--revoke", action="store_true", help="withdraw the trust")
    add("--server", metavar="NAME", help="only this MCP server")
    add("--allow-host", action="append", metavar="HOST", help="let that server reach HOST")
    add("--no-sandbox", action="store_true", help="run that server with all your rights")


def run(args: argparse.Namespace) -> int:
    if (args.allow_host or args.no_sandbox) and not args.server:
        raise UsageError("Name the MCP server with --server NAME.")
    here = {"cwd": folder(args.folder)}
    with connect() as client:
        if args.revoke:
            _revoke(client, here | {"revision": None}, args.server)
            return 0
        has_files = not args.server and _trust_files(client, here, ask=not args.yes)
        if not (_trust_servers(client, here, args) or has_files):
            print("This project has no rules, hooks or MCP servers, so there is nothing to trust.")
    return 0


def _revoke(client: SyncClient, params: dict[str, Any], server: str | None) -> None:
    _optional(client, "mcp.trust", params | {"name": server})
    if server:
        print(plain(f"This project's server {server} does not run."))
        return
    client.call("policy.trust", params)
    _optional(client, "hooks.trust", params)
    print("This project's rules can now only deny and ask. Its hooks and MCP servers do not run.")


def _trust_files(client: SyncClient, here: dict[str, str], *, ask: bool) -> bool:
    """Trust the project's rules and hooks. Return whether it has any."""
    rules = client.call("policy.get", here)["project"]
    hooks = _optional(client, "hooks.get", here)
    if hooks and hooks["trusted"] and not hooks["text"]:
        hooks = None
    for what, method, file in (("rules", "policy.trust", rules), ("hooks", "hooks.trust", hooks)):
        if not file:
            continue
        if not file["trusted"]:
            _show(file["text"] or "(none any more)", file.get("skipped", ()))
            if ask:
                confirm(f"Trust these {what}?")
            client.call(method, here | {"revision": file["revision"]})
        for path in file.get("paths") or [file["path"]]:
            print(plain(f"{path} is trusted, until its {what} change."))
    return bool(rules or hooks)


def _trust_servers(client: SyncClient, here: dict[str, str], args: argparse.Namespace) -> bool:
    """Ask about each of the project's servers by itself. Return whether it has any."""
    project = _optional(client, "mcp.project", here) or {"servers": [], "problems": []}
    servers = [each for each in project["servers"] if args.server in (None, each["name"])]
    for problem in project["problems"]:
        warn(one_line(problem))
    if args.server and not servers:
        raise UsageError(f"This project has no MCP server {args.server} of its own.")
    for server in servers:
        name, hosts = server["name"], [*(server["allowed_hosts"] or ()), *(args.allow_host or ())]
        if not server["trusted"] or args.server:
            print(plain(f"The MCP server {name}, in {server['path']}:"))
            lines = (
                f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in server["entry"].items()
            )
            _show("\n".join(lines), server["warnings"])
            print(plain(_rights(server["entry"], None if args.no_sandbox else hosts)), flush=True)
            if not (args.yes or agrees(f"Trust {name}?")):
                continue
            consent = {"name": name, "revision": server["revision"], "allowed_hosts": hosts}
            client.call("mcp.trust", here | consent | {"sandbox": not args.no_sandbox})
        print(plain(f"{name} is trusted, until its entry changes."))
    return bool(servers or project["problems"])


def _rights(entry: Mapping[str, object], hosts: list[str] | None) -> str:
    if "url" in entry:
        return "hostd connects to that URL, with the values of the variables that the entry names."
    if hosts is None:
        return "It runs with all your rights, and an agent can change what it does."
    reach = f"only {', '.join(hosts)}" if hosts else "no host"
    return f"It runs in the sandbox, where it can write the project and reach {reach}."


def _show(text: str, warnings: Iterable[str]) -> None:
    for line in text.splitlines():
        print(f"  │ {visible(line)}", flush=True)
    for line in warnings:
        warn(line)


def _optional(client: SyncClient, method: str, params: Mapping[str, object]) -> Any:
    """Call a method of a plugin, or return None if that is not loaded."""
    try:
        return client.call(method, params)
    except RpcError as error:
        if error.kind != "method_not_found":
            raise
        return None

"""Add and manage MCP servers, or serve hostd's tools as one.

examples:
  hostd mcp add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  hostd mcp add linear https://mcp.linear.app/mcp && hostd mcp login linear
  hostd mcp import ~/.cursor/mcp.json
  hostd mcp list files
"""

import argparse
from collections.abc import Callable
from importlib import import_module

from . import adding, servers

NOT_LOADED = "The mcp plugin is not loaded: `hostd plugin load mcp`."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=servers.show, name=None, json=False)
    actions = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(
        name: str, action: Callable[[argparse.Namespace], int], summary: str, *, named: bool = True
    ) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(action=action)
        if named:
            added.add_argument("name", metavar="NAME")
        return added

    show = command("list", servers.show, "show the servers, or one with its tools", named=False)
    show.add_argument("name", metavar="NAME", nargs="?")
    show.add_argument("--json", action="store_true")
    adding.configure_add(command("add", adding.add, "add a server by its command or URL"))
    adding.configure_import(
        command("import", adding.import_, "add the servers of another client", named=False)
    )
    command("logs", servers.logs, "print a server's recent log output")
    command("restart", servers.restart, "stop a server and start it again")
    command("remove", servers.remove, "delete a server, with its login and imported secrets")
    command("secret", servers.secret, "store the value of ${NAME}, from the keyboard or stdin")
    login = command("login", _late("login"), "log in to a server with OAuth")
    login.add_argument("--print", action="store_true", help="print the link; open no browser")
    serve = command("serve", _late("serve"), "serve hostd's tools on stdio", named=False)
    serve.add_argument("-C", "--cwd", default=".", metavar="DIR", help="the workspace")
    serve.add_argument("--agent", help="use this agent's tools and rules")
    serve.add_argument(
        "--approvals",
        choices=("wait", "deny"),
        default="wait",
        help="what to do when a call needs approval (default: wait)",
    )


def run(args: argparse.Namespace) -> int:
    return int(args.action(args))


def _late(module: str) -> Callable[[argparse.Namespace], int]:
    """Import a subcommand only when it runs, to keep `hostd --help` fast."""
    return lambda args: import_module(f"{__name__}.{module}").run(args)

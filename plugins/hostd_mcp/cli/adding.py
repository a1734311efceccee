"""`hostd mcp add` and `hostd mcp import`. Both go through `mcp.import`, which moves the secrets."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import webencodings

from hostd.client import ClientError, UsageError, connect
from hostd.client.terminal import one_line, plain, warn

from .servers import report, started

_MAX_FILE = 16 << 20
_USER_SETTINGS = "~/Library/Application Support" if sys.platform == "darwin" else "~/.config"
_CLIENTS = {
    "claude-code": "~/.claude.json",
    "claude-desktop": f"{_USER_SETTINGS}/Claude/claude_desktop_config.json",
    "codex": "~/.codex/config.toml",
    "cursor": "~/.cursor/mcp.json",
    "vscode": f"{_USER_SETTINGS}/Code/User/mcp.json",
}


def configure_add(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `hostd mcp add`."""
    parser.usage = "%(prog)s NAME [options] (URL | -- COMMAND [ARG ...])"
    parser.add_argument("target", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    many: dict[str, Any] = {"action": "append"}
    parser.add_argument("-e", "--env", metavar="KEY[=VALUE]", help="set a variable", **many)
    parser.add_argument("-H", "--header", metavar="'KEY: VALUE'", help="send a header", **many)
    parser.add_argument("--url", help=argparse.SUPPRESS)  # as Codex has it
    parser.add_argument("--transport", choices=("stdio", "http", "sse"), help="default: detect")
    parser.add_argument("--allow-host", metavar="HOST", help="sandbox it; allow HOST", **many)
    parser.add_argument("--per-workspace", action="store_true", help="run one in each workspace")
    parser.add_argument("--required", action="store_true", help="make turns wait for it")
    parser.add_argument("--replace", action="store_true", help="replace a server of this name")


def configure_import(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `hostd mcp import`."""
    about = f"a file, or one of {', '.join(_CLIENTS)}; default: text on stdin"
    parser.add_argument("source", nargs="?", default="-", metavar="SOURCE", help=about)
    parser.add_argument("--replace", action="store_true", help="replace servers of the same name")


def add(args: argparse.Namespace) -> int:
    """`hostd mcp add`: save a server and start it."""
    words = _target(args)
    entry = {
        "transport": args.transport,
        "env": dict(map(_variable, args.env or ())),
        "http_headers": dict(map(_header, args.header or ())),
        "allowed_hosts": args.allow_host,
        "per_workspace": args.per_workspace,
        "required": args.required,
    }
    if len(words) == 1 and words[0].lower().startswith(("http://", "https://")):
        entry["url"] = words[0]
    else:
        entry |= {"command": words[0], "args": words[1:]}
        if not args.per_workspace and any(map(_is_relative_path, words)):
            entry["cwd"] = str(Path.cwd())
    return _import(json.dumps({"mcpServers": {args.name: entry}}), replace=args.replace)


def import_(args: argparse.Namespace) -> int:
    """`hostd mcp import`: add the servers in a file or on stdin."""
    project = None
    if args.source == "-":
        if sys.stdin.isatty():
            print("Paste the configuration, then press Enter and Ctrl-D.", file=sys.stderr)
        data = sys.stdin.buffer.read(_MAX_FILE + 1)
    else:
        path = Path(_CLIENTS.get(args.source, args.source)).expanduser()
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_FILE + 1)
        except OSError as error:
            raise ClientError(f"Cannot read {path}: {error.strerror}.") from None
        project = _project_of(path.parent.resolve() / path.name)
    return _import(_decoded(data), replace=args.replace, project=project)


def _project_of(file: Path) -> str | None:
    """The project that a file belongs to, if it lies where a client keeps a project's servers."""
    if file.parent.name in (".vscode", ".cursor", ".codex", ".gemini"):
        folder = file.parents[1]
    elif file.name == ".mcp.json":
        folder = file.parent
    else:
        return None
    return None if folder == Path.home().resolve() else str(folder)


def _import(text: str, *, replace: bool, project: str | None = None) -> int:
    with connect() as client:
        params = {"text": text, "replace": replace, "project": project}
        found = client.call("mcp.import", params)["servers"]
        taken = {server["name"]: server for server in found if server["state"] != "skipped"}
        for server in found:
            if server["name"] not in taken:
                warn(f"{server['name']} was not added. {one_line(server['error'])}")
            elif server["secrets"]:
                print(f"Moved to auth.json: {plain(', '.join(server['secrets']))}")
        if not taken:
            return 1
    with connect() as client:  # connecting gives the daemon the variables that the entries name
        servers = started(client, taken)
    for server in servers:
        server["warnings"] = list(
            dict.fromkeys(taken[server["name"]]["warnings"] + server["warnings"])
        )
    code = report(servers)
    return code or int(len(taken) < len(found))


def _target(args: argparse.Namespace) -> list[str]:
    """Options may also stand between the name and the command, or after a URL."""
    parser = argparse.ArgumentParser("hostd mcp add", allow_abbrev=False)
    configure_add(parser)
    words: list[str] = parser.parse_args(args.target, args).target
    if words and words[0].lower().startswith(("http://", "https://")):
        args.url = words[0]
        words = parser.parse_args(words[1:], args).target
    words = words[1:] if words[:1] == ["--"] else words
    if bool(words) == bool(args.url):
        raise UsageError("Give either a URL or, after `--`, a command.")
    return words or [args.url]


def _variable(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals and name not in os.environ:
        raise UsageError(f"{name} is not set here. Give it as {name}=VALUE.")
    return name, value if equals else os.environ[name]


def _header(given: str) -> tuple[str, str]:
    name, colon, value = given.partition(":")
    if not colon:
        raise UsageError("Write a header as 'Name: value'.")
    return name.strip(), value.strip()


def _is_relative_path(word: str) -> bool:
    return not word.startswith(("/", "~")) and os.path.exists(word)  # noqa: PTH110


def _decoded(data: bytes) -> str:
    if len(data) > _MAX_FILE:
        raise ClientError(f"The configuration is larger than {_MAX_FILE >> 20} MiB.")
    try:
        text: str = webencodings.decode(data, "utf-8", "strict")[0]
        return text
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ClientError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None

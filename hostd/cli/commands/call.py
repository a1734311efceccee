"""Call any RPC method, and print its result as JSON.

examples:
  hostd call rpc.discover
  hostd call session.create '{"cwd": "/srv/app"}'
  hostd call turn.run - < params.json

An error goes to stderr, and the exit code is 1.
"""

import argparse
import json
import sys
from typing import Any

from hostd.client import RpcError, UsageError, connect
from hostd.client.terminal import to_json, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("method", metavar="METHOD")
    add("params", nargs="?", default="{}", metavar="JSON", help="parameters; `-` reads stdin")


def run(args: argparse.Namespace) -> int:
    params = parse_params(sys.stdin.read() if args.params == "-" else args.params)
    with connect() as client:
        try:
            result = client.call(args.method, params)
        except RpcError as error:
            warn(f"{error} [{error.kind or error.code}]")
            return 1
    print(to_json(result, indent=2 if sys.stdout.isatty() else None))
    return 0


def parse_params(text: str) -> dict[str, Any] | list[Any]:
    """Read a method's parameters from a command line, or raise `UsageError`."""
    example = """Quote them whole, as in '{"name": "tools"}'."""
    try:
        params = json.loads(text.removeprefix("\ufeff"))
        json.dumps(params, allow_nan=False)  # Python reads NaN, and 1e999 as infinity
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The parameters are not JSON: {error}. {example}") from None
    if not isinstance(params, dict | list):
        raise UsageError(f"The parameters must be a JSON object or array. {example}")
    return params

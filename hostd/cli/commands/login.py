"""Store a provider's key in auth.json, which only you can read.

examples:
  hostd login                        asks for the provider and key
  hostd login anthropic
  pass show keys/openai | hostd login openai
  hostd login GITHUB_TOKEN           any secret, by the name of its variable
  hostd login openai --remove

A key is never an argument, since other users can see those. For a ChatGPT login, run `codex login`
and then `hostd import codex`.
"""

import argparse
import getpass
import os
import re
import sys

from hostd.cli.describe import model_name
from hostd.cli.task import decode, read_pipe
from hostd.client import RpcError, SyncClient, UsageError, connect
from hostd.client.terminal import plain, table, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("provider", nargs="?", metavar="PROVIDER", help="by default the configured one")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--remove", action="store_true", help="remove the stored key")
    add("--list", action="store_true", help="say which keys are present, and from where")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        if args.list:
            keys = client.call("credentials.status", {"env": os.environ})["credentials"]
            table((key["name"], key["source"] or "not set") for key in keys)
            return 0
        variable = _variable(client, args.provider)
        key = None if args.remove else _read_key(variable)
        done = "Stored" if key else "Removed" if is_stored(client, variable) else "There was no"
        client.call("credentials.set", {"name": variable, "value": key})
        print(plain(f"{done} {variable}."))
        if os.environ.get(variable, "").strip() not in ("", key):
            warn(f"{variable} is set in this shell too, and overrides the stored key. Unset it.")
        if key:
            _say_what_is_used(client)
    return 0


def is_stored(client: SyncClient, variable: str) -> bool:
    """Whether auth.json has a value for this variable."""
    no_keys = {"_": ""}  # an empty environment would mean the daemon's
    found = client.call("credentials.status", {"env": no_keys})["credentials"]
    return any(entry["name"] == variable and entry["present"] for entry in found)


def _variable(client: SyncClient, name: str | None) -> str:
    from hostd.models.routes import KNOWN

    config = client.call("config.get")["config"]
    variables = {name: known.env_key for name, known in KNOWN.items() if known.env_key}
    for own, provider in config.get("model_providers", {}).items():
        if provider.get("env_key") or provider.get("requires_openai_auth"):
            variables[own] = provider.get("env_key") or "OPENAI_API_KEY"
    choices = ", ".join(variables)
    if not name and config.get("model_provider") in variables:
        name = config["model_provider"]
    if not name and sys.stdin.isatty():
        print(plain(f"Which provider ({choices})? "), end="", file=sys.stderr, flush=True)
        name = sys.stdin.readline().strip()
    if name and re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", name):
        return name
    if variable := variables.get(name or "") or variables.get((name or "").lower()):
        return variable
    # What was given is not repeated, since it may be the key itself.
    raise UsageError(f"Name a provider that takes a key ({choices}), or a variable such as MY_KEY.")


def _read_key(variable: str) -> str:
    try:
        asked = sys.stdin.isatty()
        key = getpass.getpass(f"{variable} (not shown): ") if asked else decode(read_pipe(0))
    except EOFError:
        key = ""
    except KeyboardInterrupt:
        print(file=sys.stderr)  # getpass leaves the cursor behind its prompt
        raise
    if not re.fullmatch(r"[ -~]+", key := key.strip()):
        raise UsageError("A key must be one line of printable ASCII characters. Nothing changed.")
    return key


def _say_what_is_used(client: SyncClient) -> None:
    try:
        model = client.describe_model(env=os.environ)
    except RpcError as error:
        warn(str(error))
    else:
        print(plain(f"New sessions use {model_name(model)}. `hostd doctor` tries it."))

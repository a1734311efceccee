"""Show, edit or forget what hostd remembers, or switch its memory off.

examples:
  hostd memory
  hostd memory edit
  hostd memory forget 3f9c01ab
  hostd memory off
"""

import argparse
import itertools
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import webencodings

from hostd.client import ClientError, SyncClient, connect
from hostd.client.terminal import one_line, visible

NOT_LOADED = "Memory is off. `hostd memory on` switches it on."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    show = actions.add_parser("show", help="list the facts (the default)")
    show.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="as JSON")
    actions.add_parser("edit", help="open MEMORY.md in $EDITOR")
    actions.add_parser("forget", help="remove facts").add_argument("ids", nargs="+", metavar="ID")
    actions.add_parser("off", help="neither use nor add to the memory; the file stays")
    actions.add_parser("on", help="switch it on again")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        match args.action:
            case "on" | "off":
                setting = {"key": "plugins.memory.enabled", "value": args.action == "on"}
                client.call("config.set", setting)
                print(f"Memory is {args.action}.")
            case "edit":
                _edit(client)
            case "forget":
                client.call("memory.forget", {"ids": args.ids})
                print("Forgotten.")
            case _ if args.json:
                print(json.dumps(client.call("memory.get")["facts"]))
            case _:
                _show(client.call("memory.get"), client.call("memory.status"))
    return 0


def _show(memory: dict[str, Any], status: dict[str, int]) -> None:
    def place(fact: dict[str, Any]) -> str:
        return str(fact["project"] or "")

    for project, facts in itertools.groupby(sorted(memory["facts"], key=place), key=place):
        print(visible(project or "Everywhere"))
        for fact in facts:
            source = f"  (session {fact['session_id']})" if fact["session_id"] else ""
            text = ": ".join(filter(None, (fact["heading"], one_line(fact["text"]))))
            print(visible(f"  {fact['id']}  {text}{source}"))
        print()
    if not memory["facts"]:
        print("Nothing is remembered yet. Tell the agent what you prefer, or: hostd memory edit")
    print(
        f"Sessions to learn from: {status['waiting']}."
        f" Tokens today: {status['tokens_today']:,} of {status['daily_tokens']:,}."
    )


def _edit(client: SyncClient) -> None:
    """Open a copy of MEMORY.md in the editor, because the Host may add to the file meanwhile."""
    memory = client.call("memory.get")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    descriptor, name = tempfile.mkstemp("-MEMORY.md")
    with os.fdopen(descriptor, "wb") as copy:
        copy.write(memory["text"].encode())
    try:
        subprocess.run([*shlex.split(editor), name], check=True)
        text = webencodings.decode(Path(name).read_bytes(), "utf-8", "strict")[0]
        if changed := text != memory["text"]:
            client.call("memory.set", {"text": text, "revision": memory["revision"]})
    except (OSError, ValueError, subprocess.CalledProcessError, ClientError) as error:
        raise ClientError(f"Not saved: {error} Your copy is {name}.") from None
    Path(name).unlink()
    print(f"Saved {memory['path']}." if changed else "Nothing changed.")

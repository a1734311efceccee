"""Trust a project's current rules, so that they can allow calls, and its command hooks.

Until then the rules in its .hostd/policy.toml can only forbid and ask, and its hooks do not run.
Any later change must be trusted again.

examples:
  hostd trust
  hostd trust --yes ~/src/app
  hostd trust --revoke
"""

import argparse
from collections.abc import Mapping
from typing import Any

from hostd.cli.options import folder
from hostd.cli.questions import confirm
from hostd.client import RpcError, SyncClient, connect
from hostd.client.terminal import plain, visible, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", metavar="DIR", help="a folder of the project (default: this one)")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--revoke", action="store_true", help="withdraw the trust")


def run(args: argparse.Namespace) -> int:
    here = {"cwd": folder(args.folder)}
    with connect() as client:
        if args.revoke:
            client.call("policy.trust", here | {"revision": None})
            _about_hooks(client, "hooks.trust", here | {"revision": None})
            print("This project's rules can now only deny and ask, and its hooks do not run.")
            return 0
        rules = client.call("policy.get", here)["project"]
        hooks = _about_hooks(client, "hooks.get", here)
        if hooks and hooks["trusted"] and not hooks["text"]:
            hooks = None
        if not (rules or hooks):
            print(
                "This project has no .hostd/policy.toml and no hooks, so there is nothing to trust."
            )
        for what, method, file in (
            ("rules", "policy.trust", rules),
            ("hooks", "hooks.trust", hooks),
        ):
            if not file:
                continue
            if not file["trusted"]:
                for line in file["text"].splitlines() or ["(none any more)"]:
                    print(f"  │ {visible(line)}", flush=True)
                for line in file.get("skipped", ()):
                    warn(line)
                if not args.yes:
                    confirm(f"Trust these {what}?")
                client.call(method, here | {"revision": file["revision"]})
            print(plain(f"{file['path']} is trusted, until its {what} change."))
    return 0


def _about_hooks(client: SyncClient, method: str, params: Mapping[str, object]) -> Any:
    """Call a method of the hooks plugin, or return None if that is not loaded."""
    try:
        return client.call(method, params)
    except RpcError as error:
        if error.kind != "method_not_found":
            raise
        return None

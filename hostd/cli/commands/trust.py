"""Trust the current rules in a project's .hostd/policy.toml, so that they can allow calls.

Until then its rules can only forbid and ask. Any later change to them must be trusted again.

examples:
  hostd trust
  hostd trust --yes ~/src/app
  hostd trust --revoke
"""

import argparse

from hostd.cli.options import folder
from hostd.cli.questions import confirm
from hostd.client import connect
from hostd.client.terminal import plain, visible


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
            print("This project's rules can now only deny and ask.")
            return 0
        project = client.call("policy.get", here)["project"]
        if project is None:
            print("This project has no .hostd/policy.toml, so there is nothing to trust.")
            return 0
        if not project["trusted"]:
            for line in project["text"].splitlines():
                print(f"  │ {visible(line)}", flush=True)
            if not args.yes:
                confirm("Trust these rules?")
            client.call("policy.trust", here | {"revision": project["revision"]})
    print(plain(f"{project['path']} is trusted, until its rules change."))
    return 0

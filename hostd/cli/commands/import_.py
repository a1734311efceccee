"""Import settings, rules, hooks, prompts, skills and more from Codex.

examples:
  hostd import codex
  hostd import codex --from /backup/.codex

Each restriction is carried over or replaced by a stricter one, and the output says which. It does
not change the other program's files or overwrite hostd's settings, so it can be run again.
"""

import argparse
import os
from pathlib import Path

from hostd.client import UsageError, connect
from hostd.client.terminal import one_line
from hostd.home import Home


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("program", choices=["codex"])
    add("--from", dest="source", metavar="DIR", help="its home (default: $CODEX_HOME or ~/.codex)")


def run(args: argparse.Namespace) -> int:
    from hostd.cli.codex.importer import CodexImporter

    home = Home()
    source = Path(args.source or os.environ.get("CODEX_HOME") or "~/.codex").expanduser().resolve()
    if not any((source / name).exists() for name in ("config.toml", "auth.json", "sessions")):
        raise UsageError(f"{source} is not a Codex home. Name it with --from DIR.")
    if home.path.is_relative_to(source):
        raise UsageError(f"hostd's home is inside {source}. Set HOSTD_HOME to another folder.")
    failed = False
    with connect() as client:
        for verdict, what, why in CodexImporter(client, source, home).run():
            print(f"{verdict:<8} {one_line(f'{what}: {why}' if why else what)}", flush=True)
            failed |= verdict == "failed"
    if failed:
        print("\nFix what failed, and import again.")
    else:
        print("\n`hostd doctor` checks the result, and `hostd resume` continues a session.")
    return int(failed)

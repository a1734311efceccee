"""Import settings, rules, hooks, prompts, skills and more from Codex or Claude Code.

examples:
  hostd import codex
  hostd import claude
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

# Each program's name, the variable that moves its home, and files of which a home has at least one.
_PROGRAMS = {
    "codex": ("Codex", "CODEX_HOME", ("config.toml", "auth.json", "sessions")),
    "claude": ("Claude Code", "CLAUDE_CONFIG_DIR", ("settings.json", "CLAUDE.md", "projects")),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("program", choices=list(_PROGRAMS))
    add("--from", dest="source", metavar="DIR", help="its home, if not where it looks itself")


def run(args: argparse.Namespace) -> int:
    from hostd.cli.imports.claude import ClaudeImporter
    from hostd.cli.imports.codex import CodexImporter

    home = Home()
    title, variable, marks = _PROGRAMS[args.program]
    importer = CodexImporter if args.program == "codex" else ClaudeImporter
    named = args.source or os.environ.get(variable) or f"~/.{args.program}"
    source = Path(named).expanduser().resolve()
    if not any((source / name).exists() for name in (*marks, "skills", importer.prompts)):
        raise UsageError(f"{source} is not a {title} home. Name it with --from DIR.")
    if home.path.is_relative_to(source):
        raise UsageError(f"hostd's home is inside {source}. Set HOSTD_HOME to another folder.")
    failed = False
    with connect() as client:
        for verdict, what, why in importer(client, source, home).run():
            print(f"{verdict:<8} {one_line(f'{what}: {why}' if why else what)}", flush=True)
            failed |= verdict == "failed"
    if failed:
        print("\nFix what failed, and import again.")
    else:
        print("\n`hostd doctor` checks the result.")
    return int(failed)

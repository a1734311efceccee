"""Serve hostd to an editor, as an Agent Client Protocol agent on stdin and stdout.

examples:
  hostd acp                       the command to give Zed, or another editor
  hostd acp --agent reviewer      each new session uses that preset
  ssh box hostd acp               as the command of a harness with remote = true
"""

import argparse
import os
import stat
import sys

from hostd.client import UsageError, connect

_POLICIES = ("untrusted", "on-request", "never")
_MODES = ("read-only", "workspace-write", "danger-full-access")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--agent", metavar="NAME", help="a named preset")
    add("--runtime", metavar="NAME", help="what runs the turns, such as native")
    add("-m", "--model", metavar="NAME", help="the model, in place of the configured one")
    add("-a", "--approval", choices=_POLICIES, metavar="POLICY", help=", ".join(_POLICIES))
    add("-s", "--sandbox", choices=_MODES, metavar="MODE", help=", ".join(_MODES))


def run(args: argparse.Namespace) -> int:
    modes = (os.fstat(stream.fileno()).st_mode for stream in (sys.stdin, sys.stdout))
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise UsageError(
            "An editor runs `hostd acp`, with pipes for stdin and stdout. To chat, run `hostd`."
        )
    with connect() as client:
        version = client.info()["version"]

    import anyio

    from .agent import EditorAgent

    agent = EditorAgent(
        version,
        {
            "agent": args.agent,
            "runtime": args.runtime,
            "model": args.model,
            "approval_policy": args.approval,
            "sandbox_mode": args.sandbox,
        },
    )
    anyio.run(agent.serve)
    return 0

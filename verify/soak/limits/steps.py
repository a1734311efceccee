"""What several trials do."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hostd.client import RpcError

from ...kit import Check
from ..rig import CappedDaemon

KIB, MIB = 1 << 10, 1 << 20

Trial = Callable[[Check, CappedDaemon], None]
Attempt = Callable[[CappedDaemon, int], object]
"""Tries input of a size. If that is refused, it returns the reason or raises `RpcError`."""


def both_sides(attempt: Attempt, most: int, words: str, past: int = 1) -> Trial:
    def refusal(daemon: CappedDaemon, size: int) -> str:
        try:
            return str(attempt(daemon, size) or "")[:400]
        except RpcError as error:
            return str(error)[:400]

    def trial(check: Check, daemon: CappedDaemon) -> None:
        check.equal(refusal(daemon, most), "", f"the refusal of {most:,}")
        reason = refusal(daemon, most + past)
        check.expect(words in reason, f"the refusal of {most + past:,} says {words!r}", reason)

    return trial


def failure(result: dict[str, Any]) -> object:
    """Why a turn or a call did not complete."""
    return result["status"] != "completed" and (result.get("error") or result["output"])


def cli_failure(daemon: CappedDaemon, *arguments: str, stdin: str = "") -> object:
    done = daemon.cli(*arguments, stdin=stdin)
    return done.returncode and done.stderr


def set_up_plugin(daemon: CappedDaemon, name: str, /, **settings: object) -> None:
    daemon.call("config.set", key=f"plugins.{name}", value=settings)
    daemon.call("plugin.reload", name=name)


def png(size: int) -> bytes:
    return b"\x89PNG\r\n\x1a\n".ljust(size)


def call_tool(daemon: CappedDaemon, name: str, /, **arguments: object) -> dict[str, Any]:
    session = daemon.session(approval_policy="never")
    return dict(daemon.call("tool.call", session_id=session, name=name, arguments=arguments))


def add_sized_server(
    daemon: CappedDaemon, tools: int = 1, *, seconds_to_start: int = 0, **settings: int
) -> dict[str, Any]:
    """Its status, once it has started."""
    script = Path(__file__).with_name("sized_server.py")
    arguments = ["-I", str(script), str(tools), str(seconds_to_start)]
    servers = {"mcpServers": {"sized": {"command": daemon.python, "args": arguments, **settings}}}
    daemon.call("mcp.import", text=json.dumps(servers), replace=True)
    return dict(daemon.call("mcp.list", name="sized", wait=True)["servers"][0])

"""What the tests of several limits share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hostd.client import RpcError
from hostd.testing import Call

from ..daemon import CappedDaemon

KIB, MIB = 1 << 10, 1 << 20


Attempt = Callable[[CappedDaemon, int], object]
"""Tries input of a size. If that is refused, it returns the reason or raises `RpcError`."""


def assert_limit(
    daemon: CappedDaemon, attempt: Attempt, limit: int, says: str, step: int = 1
) -> None:
    """Input of size `limit` is taken, and one `step` more is refused in words that hold `says`."""

    def refusal(size: int) -> str:
        try:
            return str(attempt(daemon, size) or "")[:400]
        except RpcError as error:
            return str(error)[:400]

    assert not (reason := refusal(limit)), f"{limit:,} was refused: {reason}"
    assert says in (reason := refusal(limit + step)), f"for {limit + step:,} it said {reason!r}"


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
    session = daemon.session(approval_policy="never", config={"mcp_without_approval": "all"})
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


def harness_doing(action: str, seconds_to_start: int = 0, **settings: int) -> Attempt:
    """An attempt by the ACP harness `sized`, which defines the actions."""

    def attempt(daemon: CappedDaemon, size: int) -> object:
        entry = daemon.harness("sized", str(seconds_to_start)) | settings
        daemon.call("config.set", key="harnesses.sized", value=entry)
        turn = daemon.run(f"{action} {size}", daemon.session(runtime="sized"))
        return failure(turn) or turn["text"].partition("Refused: ")[2]

    return attempt


def changes_by(daemon: CappedDaemon, line: str, folder: Path | None = None) -> dict[str, Any]:
    """The result of `rewind.diff` after a turn that runs a shell line."""
    daemon.model.script(Call("shell", {"command": line}))
    daemon.run("Go.", session := daemon.session(cwd=str(folder or daemon.workspace)))
    return dict(daemon.call("rewind.diff", session_id=session))

"""What several trials do."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...kit import Check
from ..rig import CappedDaemon

KIB, MIB = 1 << 10, 1 << 20

Trial = Callable[[Check, CappedDaemon], None]


def png(size: int) -> bytes:
    return b"\x89PNG\r\n\x1a\n".ljust(size)


def call_tool(daemon: CappedDaemon, name: str, /, **arguments: object) -> dict[str, Any]:
    session = daemon.session(approval_policy="never")
    return dict(daemon.call("tool.call", session_id=session, name=name, arguments=arguments))


def add_sized_server(daemon: CappedDaemon, tools: int = 1) -> dict[str, Any]:
    """Its status, once it has started."""
    arguments = ["-I", str(Path(__file__).with_name("sized_server.py")), str(tools)]
    servers = {"mcpServers": {"sized": {"command": daemon.python, "args": arguments}}}
    daemon.call("mcp.import", text=json.dumps(servers), replace=True)
    return dict(daemon.call("mcp.list", name="sized", wait=True)["servers"][0])

"""Which servers a session may use.

The gate enforces the same rule. This check only avoids starting and waiting for other servers.
"""

from collections.abc import Mapping

from runtime_bridge import RuntimeBridge

from .server import Server


async def usable_servers(
    bridge: RuntimeBridge, servers: Mapping[str, Server], session_id: str
) -> list[Server]:
    """Return the enabled servers that this session and its agent may use."""
    if not servers:
        return []
    names = None
    if agent := (await bridge.call("session.get", {"session_id": session_id})).get("agent"):
        names = (await bridge.call("agent.get", {"name": agent}))["preset"].get("mcp_servers")
    enabled = (server for server in servers.values() if server.entry.enabled)
    visible = (
        server for server in enabled if server.sessions is None or session_id in server.sessions
    )
    return [server for server in visible if names is None or server.name in names]

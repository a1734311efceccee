"""Which servers a session may use.

The gate enforces the same rule. This check only avoids starting and waiting for other servers.
"""

from collections.abc import Iterable, Mapping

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
    visible = by_name(servers.values(), session_id).values()
    return [s for s in visible if s.entry.enabled and (names is None or s.name in names)]


def by_name(servers: Iterable[Server], session_id: str) -> dict[str, Server]:
    """Return the servers of a session. Of two with one name, that of the inner folder wins."""
    own = (each for each in servers if each.sessions is None or session_id in each.sessions)
    return {each.name: each for each in sorted(own, key=lambda each: len(each.entry.project or ""))}

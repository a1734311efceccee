"""MCP servers as tools: one connection to each, shared by all sessions.

    pool ─► server (its entry and its tools) ─► instance (starts and restarts) ─► connection

Only `connection` and the modules below it import the SDK, which takes most of a second.
"""

from runtime_bridge import RuntimeBridge, hookimpl

from .hooks import Hooks
from .launch import HostServices
from .methods import McpMethods
from .pool import ServerPool
from .trusting import TrustMethods


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    services = HostServices(
        credentials=await bridge.require("credentials"),
        policy=await bridge.require("policy"),
        audit=await bridge.require("audit"),
    )
    pool = ServerPool(bridge, services)
    bridge.add_hooks(Hooks(bridge, pool))
    McpMethods(bridge, pool, services).serve()
    trusting = TrustMethods(pool, services.audit)
    bridge.add_method("mcp.project", trusting.project)
    bridge.add_method("mcp.trust", trusting.trust)

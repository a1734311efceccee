"""MCP servers as tools: one connection to each, shared by all sessions.

    pool ─► server (its entry and its tools) ─► instance (starts and restarts) ─► connection

Only `connection` and the modules below it import the SDK, which takes most of a second.
"""

from runtime_bridge import RuntimeBridge, hookimpl

from .launch import Services
from .methods import McpMethods
from .pool import ServerPool


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    services = Services(
        credentials=await bridge.require("credentials"),
        policy=await bridge.require("policy"),
        audit=await bridge.require("audit"),
    )
    McpMethods(bridge, ServerPool(bridge, services), services).serve()

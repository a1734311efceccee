"""The `sandbox` service with its egress proxy, and the `web_search` tool."""

from runtime_bridge import RuntimeBridge, hookimpl

from .search import WebSearch
from .service import SandboxService
from .settings import Settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    settings = bridge.settings(Settings)
    service = SandboxService(bridge, settings)
    bridge.provide("sandbox", service)
    bridge.add_hooks(service)
    if settings.search != "off":
        search = WebSearch(settings)
        bridge.add_tool("web_search", search.run, inspect=search.inspect)

"""The `web_search` tool."""

from runtime_bridge import Event, Handle, RuntimeBridge, hookimpl

from .search import WebSearch
from .settings import Settings, read_settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Register the tool, and again whenever its keys under `[plugins.sandbox]` change."""

    def register(settings: Settings) -> Handle | None:
        if settings.search == "off":
            return None
        search = WebSearch(settings)
        return bridge.add_tool("web_search", search.run, inspect=search.inspect, read_only=True)

    tool = register(read_settings(bridge))

    def on_config_changed(event: Event) -> None:
        nonlocal tool
        if "plugins.sandbox" in event["keys"]:
            if tool:
                tool.release()
            tool = register(read_settings(bridge))

    bridge.listen("config.changed", on_config_changed)

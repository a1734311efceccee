"""A model that needs no account: downloaded on first use, and served by llama.cpp."""

from runtime_bridge import RuntimeBridge, hookimpl

from .provider import LocalProvider, Settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Register the `local` provider."""
    models = await bridge.require("models")
    bridge.add_provider("local", LocalProvider(bridge, models, bridge.settings(Settings)))

"""A plugin that gives the benchmark a method to call, and many tools."""

from runtime_bridge import RuntimeBridge, hookimpl


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    tools = bridge.child("tools")

    async def echo(text: str) -> str:
        return text

    async def offer_tools(count: int) -> None:
        """In place of those that it offered before."""
        nonlocal tools
        await tools.aclose()
        tools = bridge.child("tools")
        for number in range(count):
            tools.add_tool(f"look_up_{number}", look_up)

    bridge.add_method("probe.echo", echo)
    bridge.add_method("probe.offer_tools", offer_tools)


def look_up(key: str, limit: int = 10) -> str:
    """Look a key up."""
    return key[:limit]

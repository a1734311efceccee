"""A plugin that does inside the daemon what cannot be timed from outside."""

import time

from runtime_bridge import RuntimeBridge, hookimpl


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    tools = bridge.child("tools")

    async def cycle_scopes(count: int) -> float:
        """Seconds for each scope. cordis.mjs does the same."""
        started = time.perf_counter()
        for _ in range(count):
            async with bridge.child("scope") as scope:
                for topic in "abcde":
                    scope.listen(topic, lambda event: None)
                    scope.defer(lambda: None)
        return (time.perf_counter() - started) / count

    async def offer_tools(count: int) -> None:
        """In place of those that it offered before."""
        nonlocal tools
        await tools.aclose()
        tools = bridge.child("tools")
        for number in range(count):
            tools.add_tool(f"look_up_{number}", look_up)

    bridge.add_method("probe.cpu_seconds", lambda: time.process_time())
    bridge.add_method("probe.cycle_scopes", cycle_scopes)
    bridge.add_method("probe.offer_tools", offer_tools)


def look_up(key: str, limit: int = 10) -> str:
    """Look a key up."""
    return key[:limit]

"""Makes each `[harnesses.NAME]` entry, an Agent Client Protocol agent, a runtime."""

from runtime_bridge import RuntimeBridge, hookimpl

from .runtimes import Runtimes


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    runtimes = Runtimes(bridge)
    runtimes.follow_config()
    bridge.listen("config.changed", lambda _: runtimes.follow_config())
    bridge.add_hooks(runtimes)

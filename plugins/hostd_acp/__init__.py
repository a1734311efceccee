"""Runs other agents over the Agent Client Protocol: a runtime for each preset and entry."""

from runtime_bridge import RuntimeBridge, hookimpl

from .runtimes import HarnessRuntimes


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    runtimes = HarnessRuntimes(bridge)
    runtimes.follow_config()
    bridge.listen("config.changed", lambda _: runtimes.follow_config())
    bridge.add_hooks(runtimes)

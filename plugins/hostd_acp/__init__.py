"""Runs other agents over the Agent Client Protocol: a runtime for each preset and entry."""

from runtime_bridge import RuntimeBridge, hookimpl

from .runtimes import Runtimes


@hookimpl
def hostd_setup(bridge: RuntimeBridge) -> None:
    runtimes = Runtimes(bridge)
    runtimes.follow_config()
    bridge.listen("config.changed", lambda _: runtimes.follow_config())
    bridge.add_hooks(runtimes)

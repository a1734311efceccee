"""The `sandbox` service with its egress proxy."""

from runtime_bridge import RuntimeBridge, hookimpl

from .service import SandboxService
from .settings import Settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Provide the `sandbox` service, and its checks for `hostd doctor`."""
    service = SandboxService(bridge, bridge.settings(Settings))
    bridge.provide("sandbox", service)
    bridge.add_hooks(service)

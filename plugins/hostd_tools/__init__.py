"""The built-in tools: run a command, patch files, keep a plan, look at an image."""

from runtime_bridge import RuntimeBridge, hookimpl

from .background import BackgroundTools
from .image import inspect_image, view_image
from .patch import PatchTool
from .plan import update_plan
from .shell import inspect_shell, shell


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Register the built-in tools."""
    patch = PatchTool()
    bridge.add_tool("shell", shell, inspect=inspect_shell, essential=True)
    bridge.add_tool("apply_patch", patch.apply, inspect=patch.inspect)
    bridge.add_tool("update_plan", update_plan)
    bridge.add_tool("view_image", view_image, inspect=inspect_image)
    BackgroundTools(bridge)

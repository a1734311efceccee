"""The built-in tools: run a command, read and edit files, keep a plan, ask the user."""

from functools import wraps
from typing import Any

import anyio.to_thread

from runtime_bridge import RuntimeBridge, ToolContext, ToolOutput, hookimpl

from .ask import ask_user
from .background import BackgroundTools
from .habits import Habits
from .image import inspect_image, view_image
from .patch import EditTools
from .patch.commit import recover
from .plan import update_plan
from .reading import inspect_read, read_lines
from .shell import inspect_shell, shell


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Register the built-in tools."""
    journals = bridge.data_dir / "journals"
    for problem in await anyio.to_thread.run_sync(recover, journals):
        bridge.log.warning("a patch was not rolled back", cause=problem)
    edits = EditTools(journals)
    background = BackgroundTools(bridge)

    @wraps(shell)
    async def run(context: ToolContext, *arguments: Any, **named: Any) -> ToolOutput:
        return background.with_endings(context, await shell(context, *arguments, **named))

    bridge.add_hooks(Habits())
    bridge.add_tool("shell", run, inspect=inspect_shell, essential=True)
    bridge.add_tool("apply_patch", edits.patch, inspect=edits.inspect_patch, edit_style="patch")
    bridge.add_tool("edit_file", edits.edit, inspect=edits.inspect_edit, edit_style="replace")
    bridge.add_tool("write_file", edits.write, inspect=edits.inspect_write, edit_style="replace")
    bridge.add_tool(
        "read_file", read_lines, inspect=inspect_read, read_only=True, edit_style="replace"
    )
    bridge.add_tool("ask_user", ask_user, while_planning=True)
    bridge.add_tool("update_plan", update_plan, while_planning=True)
    bridge.add_tool("view_image", view_image, inspect=inspect_image, read_only=True)

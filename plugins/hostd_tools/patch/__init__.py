"""`apply_patch`: edit files with a patch in Codex's format, all or nothing.

    text ─ syntax ─► operations ─ draft (matching, edits, diff) ─► changes ─ commit ─► disk

Only `commit` writes, so the earlier steps can also preview a patch.
"""

from typing import Annotated

import anyio
import anyio.to_thread
from pydantic import Field

from runtime_bridge import Effects, HostError, ToolContext, ToolOutput

from .commit import commit
from .draft import Draft
from .syntax import parse


class PatchTool:
    """The `apply_patch` tool. It works in a thread, on one patch at a time."""

    def __init__(self) -> None:
        # One at a time: two sessions that patch the same file must not lose each other's edit.
        self._worker = anyio.CapacityLimiter(1)

    async def apply(
        self,
        context: ToolContext,
        input: Annotated[str, Field(description="From *** Begin Patch to *** End Patch.")],
    ) -> ToolOutput:
        """Add, edit, move or delete files. If any part fails, no file changes.

        *** Begin Patch
        *** Update File: src/app.py
        @@ def main():
             context = "starts with a space"
        -    old_line()
        +    new_line()
        *** Add File: notes.txt
        +every line starts with a plus
        *** Delete File: old.txt
        *** End Patch
        """
        return await anyio.to_thread.run_sync(_apply, context, input, limiter=self._worker)

    async def inspect(self, context: ToolContext, input: str) -> Effects:
        """Tell the gate which files the patch writes, and give it the diff."""
        draft = await anyio.to_thread.run_sync(_draft, context, input, limiter=self._worker)
        return Effects(kind="patch", cwd=context.cwd, writes=draft.writes, diff=draft.diff)


def _draft(context: ToolContext, patch: str) -> Draft:
    draft = Draft(context.cwd, context.limits)
    try:
        for operation in parse(patch):
            draft.apply(operation)
    except HostError as error:
        raise HostError(f"No file was changed. {error}", kind=error.kind) from None
    return draft


def _apply(context: ToolContext, patch: str) -> ToolOutput:
    draft = _draft(context, patch)
    for path in draft.writes:
        if not context.limits.can_write(path):
            raise HostError(
                f"No file was changed. The sandbox does not allow writing {path}.",
                kind="outside_limits",
            )
    commit(draft.changes)
    return ToolOutput(draft.summary, details={"diff": draft.diff})

"""The tools that change files, all or nothing: `apply_patch`, `edit_file` and `write_file`.

    patch ─ syntax ─► operations ─ draft (matching, edits, replacing, diff) ─► changes ─ commit

The other two tools each make one operation. Only `commit` writes, so the earlier steps can also
preview a change.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import anyio.to_thread
from pydantic import Field

from runtime_bridge import Conflict, Effects, HostError, ToolContext, ToolOutput, umask_in

from .commit import commit
from .draft import Draft
from .syntax import Operation, Replace, Write, parse

Operations = Callable[[], Sequence[Operation]]

MAX_ATTEMPTS = 10


class EditTools:
    """The three tools. They work in a thread, on one change at a time."""

    def __init__(self, journals: Path) -> None:
        self._journals = journals
        # One at a time: two sessions that patch the same file must not lose each other's edit.
        self._worker = anyio.CapacityLimiter(1)

    async def patch(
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
        return await self._apply(context, partial(parse, input))

    async def edit(
        self,
        context: ToolContext,
        path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
    ) -> ToolOutput:
        """Replace exact text in a file. `old_string` must occur once, unless `replace_all`."""
        return await self._apply(
            context, lambda: [Replace(path, old_string, new_string, replace_all)]
        )

    async def write(self, context: ToolContext, path: str, content: str) -> ToolOutput:
        """Create a file, with any folders that it needs, or replace all of its content."""
        return await self._apply(context, lambda: [Write(path, content)])

    async def inspect_patch(self, context: ToolContext, input: str) -> Effects:
        return await self._inspect(context, partial(parse, input))

    async def inspect_edit(
        self,
        context: ToolContext,
        path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
    ) -> Effects:
        return await self._inspect(
            context, lambda: [Replace(path, old_string, new_string, replace_all)]
        )

    async def inspect_write(self, context: ToolContext, path: str, content: str) -> Effects:
        return await self._inspect(context, lambda: [Write(path, content)])

    async def _apply(self, context: ToolContext, operations: Operations) -> ToolOutput:
        return await anyio.to_thread.run_sync(
            _apply, context, operations, self._journals, limiter=self._worker
        )

    async def _inspect(self, context: ToolContext, operations: Operations) -> Effects:
        """Tell the gate which files are written, and give it the diff."""
        draft = await anyio.to_thread.run_sync(_draft, context, operations, limiter=self._worker)
        return Effects(kind="patch", cwd=context.cwd, writes=draft.writes, diff=draft.diff)


def _draft(context: ToolContext, operations: Operations) -> Draft:
    draft = Draft(context.cwd, context.limits)
    try:
        for operation in operations():
            draft.apply(operation)
    except HostError as error:
        message = f"No file was changed. {error}"
        raise HostError(message, kind=error.kind, **error.details) from None
    return draft


def _apply(context: ToolContext, operations: Operations, journals: Path) -> ToolOutput:
    """Draft the change again whenever somebody else, such as another Host, wrote a file first."""
    for _ in range(MAX_ATTEMPTS - 1):
        with suppress(Conflict):
            return _attempt(context, operations, journals)
    return _attempt(context, operations, journals)


def _attempt(context: ToolContext, operations: Operations, journals: Path) -> ToolOutput:
    draft = _draft(context, operations)
    for path in draft.writes:
        if not context.limits.can_write(path):
            raise HostError(
                f"No file was changed. The sandbox does not allow writing {path}.",
                kind="outside_limits",
            )
    commit(draft.changes, journals, umask_in(context.env))
    return ToolOutput(draft.summary, details={"diff": draft.diff})

"""Builds a `Tool` from a plain function."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from .._kernel.tasks import maybe_await
from .signature import Signature
from .tools import EditStyle, Effects, Tool, ToolContext, ToolOutput, ToolSpec


def function_tool(
    name: str,
    function: Callable[..., Any],
    inspect: Callable[..., Any] | None,
    *,
    essential: bool = False,
    read_only: bool = False,
    while_planning: bool = False,
    edit_style: EditStyle | None = None,
) -> Tool:
    """Return a tool whose schema and description come from the signature and docstring."""
    signature = Signature(function, ToolContext)
    inspector = Signature(inspect, ToolContext) if inspect else None
    if inspector and not _fits(inspector, signature):
        raise TypeError(
            f"the inspect function of {name} must take the tool's parameters, {signature.names},"
            f" but takes {inspector.names}. Annotate a context parameter with ToolContext."
        )

    async def effects(arguments: Mapping[str, Any], context: ToolContext) -> Effects:
        signature.bind(arguments, context)
        return await maybe_await(inspector.bind(arguments, context)()) if inspector else Effects()

    async def run(arguments: Mapping[str, Any], context: ToolContext) -> ToolOutput:
        result = await maybe_await(signature.bind(arguments, context)())
        if isinstance(result, ToolOutput):
            return result
        if result is None or isinstance(result, str):
            return ToolOutput(result or "")
        return ToolOutput(json.dumps(to_jsonable_python(result), ensure_ascii=False))

    run.__qualname__ = effects.__qualname__ = name  # the name of a running call in the census
    hints = {"readOnlyHint": True} if read_only else {}
    spec = ToolSpec(name, signature.description, signature.input_schema, hints)
    return Tool(
        spec,
        run,
        effects,
        essential=essential,
        while_planning=while_planning,
        edit_style=edit_style,
    )


def _fits(inspector: Signature, tool: Signature) -> bool:
    taken, given = set(inspector.names), set(tool.names)
    return taken <= given if inspector.open_ended else taken == given

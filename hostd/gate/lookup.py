"""Which tools a session has, and which of them a call means, with what arguments."""

import difflib
from collections.abc import Mapping
from typing import Any

from runtime_bridge import InvalidArguments, NotFound, Tool, ToolCall, tool_alias
from runtime_bridge.kernel import TOOLS, Entry, Registry, Table

from ..wire import decode_line, nests_deeper
from .call_environment import CallEnvironment, PolicyContext

CLIENT_TOOLS: Table[Tool] = Table("client tool", exclusive=False)
"""Each belongs to one session and its sub-agents, so several may have one name."""

_MAX_NESTING = 64


def tools_of(registry: Registry, env: CallEnvironment) -> list[Tool]:
    entries = (*registry.all(TOOLS), *registry.all(CLIENT_TOOLS))
    tools = {tool.name: tool.value for tool in entries if _has(env, tool)}
    return [tools[name] for name in sorted(tools)]


async def find_tool(registry: Registry, env: CallEnvironment, name: str) -> Entry[Tool] | None:
    """By its name or its alias."""
    if attached := [tool for tool in registry.all(CLIENT_TOOLS, name) if _has(env, tool)]:
        return attached[-1]
    tool = await registry.find(TOOLS, name) or next(
        (tool for tool in registry.all(TOOLS) if tool_alias(tool.name) == name), None
    )
    return tool if tool and _has(env, tool) else None


def for_planning(registry: Registry, context: PolicyContext, name: str) -> bool | None:
    """Whether the tools of this name say that plan mode may use them. None if there is none."""
    named = (entry.value for table in (TOOLS, CLIENT_TOOLS) for entry in registry.all(table, name))
    answers = [
        tool.while_planning or tool.spec.annotations.get("readOnlyHint") is True
        for tool in named
        if tool.sessions is None or any(each in tool.sessions for each in context.lineage)
    ]
    return all(answers) if answers else None


def unknown_tool(name: str, tools: list[Tool]) -> NotFound:
    known = [tool.spec.alias for tool in tools]
    near = known if len(known) <= 20 else difflib.get_close_matches(name[:100], known, 5, 0)
    return NotFound(f"Unknown tool {name[:100]!r}. The tools include: {', '.join(near)}.")


def arguments_of(call: ToolCall) -> Mapping[str, Any]:
    try:
        arguments = decode_line(call.arguments.strip() or "{}")
    except ValueError as error:
        raise InvalidArguments(
            f"The arguments are not valid JSON ({error}). Call {call.name} again, with all of them."
        ) from None
    if not isinstance(arguments, dict):
        raise InvalidArguments(f"The arguments of {call.name} must be a JSON object.")
    if nests_deeper(arguments, _MAX_NESTING):
        raise InvalidArguments(f"The arguments of {call.name} may nest {_MAX_NESTING} deep.")
    return arguments


def _has(env: CallEnvironment, tool: Entry[Tool]) -> bool:
    allowed = env.may_use(tool.name, discovery=tool.value.discovery)
    sessions = tool.value.sessions
    ids = env.context.lineage if tool.kind == CLIENT_TOOLS.kind else (env.session.id,)
    return allowed and (sessions is None or any(each in sessions for each in ids))

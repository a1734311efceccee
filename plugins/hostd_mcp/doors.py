"""`mcp_search` and `mcp_call`: two tools that stand in for many, or for those still to come.

They stay the same however the servers' tools change, so providers keep their prompt caches.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from runtime_bridge import (
    Effects,
    Handle,
    InvalidArguments,
    RuntimeBridge,
    Tool,
    ToolCall,
    ToolContext,
    ToolOutput,
    ToolSpec,
)

from .access import usable_servers
from .server import Server

SEARCH, CALL = "mcp_search", "mcp_call"
MAX_FOUND = 8
MAX_QUERY = 1_000

_SEARCH_SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Keywords. Empty lists all names."}},
    "required": ["query"],
}
_CALL_SPEC = ToolSpec(
    CALL,
    f"Call a tool that {SEARCH} has found.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "As `server.tool`."},
            "arguments": {"type": "object", "properties": {}, "additionalProperties": True},
        },
        "required": ["name"],
    },
)


class Doors:
    def __init__(self, bridge: RuntimeBridge, servers: Mapping[str, Server]) -> None:
        self._bridge = bridge
        self._servers = servers
        self._state: tuple[list[str], bool] = [], False
        self._handles: list[Handle] = []

    def update(self, *, needed: bool) -> None:
        """When not needed they stay callable, since a model may have seen them a moment ago."""
        names = sorted(name for name, server in self._servers.items() if server.entry.enabled)
        if (names, needed) == self._state:
            return
        self._state = names, needed
        while self._handles:
            self._handles.pop().release()
        about = f"Find tools, with their schemas, in the MCP servers {', '.join(names)}."
        for spec in (ToolSpec(SEARCH, about, _SEARCH_SCHEMA), _CALL_SPEC) if names else ():
            # No `mcp_call` gets as far as its tool: a hook puts the call behind it in its place.
            tool = Tool(spec, self._search, _harmless, deferred=not needed)
            self._handles.append(self._bridge.add_tool(spec.name, tool))

    async def _search(self, arguments: Mapping[str, Any], context: ToolContext) -> ToolOutput:
        query = str(arguments.get("query") or "")[:MAX_QUERY]
        notes = []
        for server in await usable_servers(self._bridge, self._servers, context.session_id):
            await (instance := server.instance(context.cwd)).started()
            if instance.given_up:
                notes.append(str(server.unavailable(instance.error or "")))
        listed = await self._bridge.call("tool.list", {"session_id": context.session_id})
        tools = [tool for tool in listed["tools"] if server_of(tool["name"], self._servers)]
        found = ranked(query, tools)[:MAX_FOUND]
        keys = ("name", "description", "input_schema")
        lines = [json.dumps({key: tool[key] for key in keys}, ensure_ascii=False) for tool in found]
        if not found:
            names = ", ".join(tool["name"] for tool in tools) or "none"
            lines = [f"{'Nothing matches. ' * bool(query.strip())}The tools are: {names}."]
        return ToolOutput("\n".join([*lines, *notes]))


def server_of(tool: str, servers: Mapping[str, Server]) -> Server | None:
    """The server that a tool's name or alias points to, whether or not it has that tool."""
    if "." in tool:
        return servers.get(tool.partition(".")[0])
    prefixes = {f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}__"[:55]: name for name in servers}
    matching = [prefix for prefix in prefixes if tool.startswith(prefix)]
    return servers[prefixes[max(matching, key=len)]] if matching else None


def call_behind(door: ToolCall) -> ToolCall:
    """The call that an `mcp_call` stands for. It passes the gate under its own name."""
    try:
        given = json.loads(door.arguments)
    except (ValueError, RecursionError):
        given = None
    if not (isinstance(given, dict) and isinstance(given.get("name"), str)):
        raise InvalidArguments(f'{CALL} takes {{"name": "server.tool", "arguments": {{...}}}}.')
    if stray := given.keys() - {"name", "arguments"}:
        raise InvalidArguments(f'Put {", ".join(sorted(stray))[:200]} inside "arguments".')
    arguments = given.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(door.call_id, given["name"], text)


def ranked(query: str, tools: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The tools that match, best first. A rare word counts for more, and so does one in a name."""
    texts = [(_words(tool["name"]), _words(tool["description"])) for tool in tools]
    scores = [
        1e6 if query.strip() in (t["name"], t["name"].partition(".")[2]) else 0 for t in tools
    ]
    for word in _words(query):
        hits = [3 if word in name else int(word in about) for name, about in texts]
        rarity = math.log(1 + len(tools) / (1 + sum(map(bool, hits))))
        scores = [score + hit * rarity for score, hit in zip(scores, hits, strict=True)]
    order = sorted(range(len(tools)), key=lambda index: -scores[index])
    return [tools[index] for index in order if scores[index]]


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[a-z0-9]+|[^\W_a-z0-9]", spaced)}


async def _harmless(arguments: Mapping[str, Any], context: ToolContext) -> Effects:
    return Effects()

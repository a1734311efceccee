"""`mcp_search` and `mcp_call`: two tools through which the model finds and calls MCP tools.

They are offered when there are too many tools to list, or a server is still starting. Their
definitions stay the same when a server's tools change, so providers' prompt caches stay valid.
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

from .access import by_name, usable_servers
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


class DiscoveryTools:
    """Keeps `mcp_search` and `mcp_call` registered while any server is enabled."""

    def __init__(self, bridge: RuntimeBridge, servers: Mapping[str, Server]) -> None:
        self._bridge = bridge
        self._servers = servers
        self._state: tuple[list[str], bool] = [], False
        self._handles: list[Handle] = []

    def update(self, *, needed: bool) -> None:
        """Offer or hide the two tools. When hidden they stay callable, as a model may know them."""
        in_use = (server for server in self._servers.values() if server.sessions != set())
        names = sorted({server.name for server in in_use if server.entry.enabled})
        if (names, needed) == self._state:
            return
        self._state = names, needed
        while self._handles:
            self._handles.pop().release()
        about = f"Find tools, with their schemas, in the MCP servers {', '.join(names)}."
        for spec in (
            (ToolSpec(SEARCH, about, _SEARCH_SCHEMA, {"readOnlyHint": True}), _CALL_SPEC)
            if names
            else ()
        ):
            # `mcp_call` itself never runs: `hostd_resolve_call` replaces it with the real call.
            tool = Tool(spec, self._search, _harmless, deferred=not needed, discovery=True)
            self._handles.append(self._bridge.add_tool(spec.name, tool))

    async def _search(self, arguments: Mapping[str, Any], context: ToolContext) -> ToolOutput:
        query = str(arguments.get("query") or "")[:MAX_QUERY]
        notes = []
        for server in await usable_servers(self._bridge, self._servers, context.session_id):
            await (instance := server.instance(context.cwd)).started()
            if instance.given_up:
                notes.append(str(server.unavailable(instance.error or "")))
        listed = await self._bridge.call("tool.list", {"session_id": context.session_id})
        servers = by_name(self._servers.values(), context.session_id)
        tools = [tool for tool in listed["tools"] if server_of(tool["name"], servers)]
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


def unwrap_call(call: ToolCall) -> ToolCall:
    """Return the call inside an `mcp_call`. It passes the gate under its own tool name."""
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        given = None
    if not (isinstance(given, dict) and isinstance(given.get("name"), str)):
        raise InvalidArguments(f'{CALL} takes {{"name": "server.tool", "arguments": {{...}}}}.')
    if stray := given.keys() - {"name", "arguments"}:
        raise InvalidArguments(f'Put {", ".join(sorted(stray))[:200]} inside "arguments".')
    arguments = given.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(call.call_id, given["name"], text)


def ranked(query: str, tools: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the matching tools, best first. Rare words and words in a name count for more."""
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

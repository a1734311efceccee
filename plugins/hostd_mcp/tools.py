"""Registers the servers' tools. Servers of several projects can have one name, and so one tool."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from runtime_bridge import (
    Conflict,
    Effects,
    Handle,
    NotFound,
    Tool,
    ToolContext,
    ToolOutput,
    ToolSpec,
)

from .access import by_name
from .catalog import Offer
from .server import Server

MAX_OFFERED = 40
"""With more tools than this, the model gets the discovery tools instead of every schema."""


@dataclass(eq=False)
class _Published:
    """A registered tool. Each call goes to the server of the session that makes it."""

    owner: Server
    offer: Offer
    deferred: bool
    offers: dict[Server, Offer] = field(default_factory=dict)
    sessions: set[str] = field(default_factory=set)
    handle: Handle | None = None

    def register(self, name: str) -> None:
        offer = self.offer
        spec = ToolSpec(name, offer.description, offer.input_schema, offer.annotations)
        sessions = None if self.owner.sessions is None else self.sessions
        tool = Tool(spec, self._run, self._inspect, deferred=self.deferred, sessions=sessions)
        try:
            self.handle = self.owner.bridge.add_tool(name, tool)
        except Conflict as error:
            assert self.owner.catalog
            self.owner.catalog.skipped[offer.name] = str(error)

    async def _run(self, arguments: Mapping[str, Any], context: ToolContext) -> ToolOutput:
        server = self._server(context)
        return await server.call(self.offers[server], arguments, context)

    async def _inspect(self, arguments: Mapping[str, Any], context: ToolContext) -> Effects:
        server = self._server(context)
        return await server.inspect(self.offers[server], arguments, context)

    def _server(self, context: ToolContext) -> Server:
        if server := by_name(self.offers, context.session_id).get(self.owner.name):
            return server
        raise NotFound(f"This session no longer has the MCP server {self.owner.name}.")


class PublishedTools:
    """Keeps the registered tools in step with what the servers offer."""

    def __init__(self) -> None:
        self._tools: dict[str, _Published] = {}

    def update(self, servers: Iterable[Server]) -> bool:
        """Register what is new or changed. Return whether any tool must be searched for."""
        offered: dict[str, dict[Server, Offer]] = {}
        for server in servers:
            for offer in server.offers:
                offered.setdefault(f"{server.name}.{offer.name}", {})[server] = offer
        crowded = len(offered) > MAX_OFFERED
        for name, tool in list(self._tools.items()):
            current = offered.get(name, {}).get(tool.owner)
            deferred = crowded or not tool.offer.portable
            unchanged = (current, deferred) == (tool.offer, tool.deferred)
            if not (unchanged and tool.handle):
                del self._tools[name]
                if tool.handle:
                    tool.handle.release()
        for name, offers in offered.items():
            if name not in self._tools:
                owner, offer = next(iter(offers.items()))
                self._tools[name] = _Published(owner, offer, crowded or not offer.portable)
                self._tools[name].register(name)
            tool = self._tools[name]
            tool.offers = offers
            tool.sessions.clear()  # in place, since the registered tool holds this set
            tool.sessions.update(*(server.sessions or () for server in offers))
        return any(tool.deferred for tool in self._tools.values())

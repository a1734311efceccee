"""The set of servers, kept in step with config.toml and with what clients attach."""

import difflib
from functools import partial
from typing import Any

from pydantic import RootModel

from runtime_bridge import Conflict, Event, Handle, NotFound, RuntimeBridge, Tool, ToolSpec

from .attachments import Attachments
from .catalog import Offer
from .discovery import DiscoveryTools
from .hooks import Hooks
from .launch import Services
from .server import Server

MAX_OFFERED = 40
"""With more tools than this, the model gets the discovery tools instead of every schema."""


class ServerPool:
    """Starts, replaces and stops the MCP servers, and registers their tools."""

    def __init__(self, bridge: RuntimeBridge, services: Services) -> None:
        self.servers: dict[str, Server] = {}
        self.attachments = Attachments(bridge, self.reconcile)
        self._bridge = bridge
        self._services = services
        self._scopes = bridge.child("servers")
        self._discovery = DiscoveryTools(bridge, self.servers)
        self._tools: dict[tuple[Server, str], tuple[Offer, bool, Handle]] = {}
        bridge.add_hooks(Hooks(bridge, self.servers))
        bridge.listen("config.changed", lambda _: self.reconcile())
        bridge.listen("credentials.changed", self._on_secret)
        self.reconcile()

    def get(self, name: str) -> Server:
        if server := self.servers.get(name):
            return server
        near = difflib.get_close_matches(name[:100], self.servers, n=1)
        hint = f"Did you mean {near[0]}?" if near else "`hostd mcp list` shows them all."
        raise NotFound(f"There is no MCP server {name[:100]!r}. {hint}")

    def reconcile(self) -> None:
        """Start, stop or replace each server whose table has changed, and no other."""
        configured = self._bridge.settings(RootModel[dict[str, Any]], "mcp_servers").root
        tables = self.attachments.tables | configured
        closing = {}
        for name, server in list(self.servers.items()):
            if tables.get(name) != server.table or server.attached == (name in configured):
                closing[name] = self.servers.pop(name).bridge
                server.bridge.release()
        for name in sorted(tables.keys() - self.servers.keys()):
            bridge = self._scopes.child(f"server:{name}")
            server = self.servers[name] = Server(
                bridge, name, tables[name], self._services, self._publish, closing.get(name)
            )
            server.sessions = None if name in configured else set()
        for name, server in self.servers.items():
            if server.sessions is not None:  # in place, since its tools hold this set
                server.sessions.clear()
                server.sessions.update(self.attachments.sessions_of(name))
        self._publish()

    def _on_secret(self, event: Event) -> None:
        for server in self.servers.values():
            if server.variables.is_stale(event["name"]):
                server.restart()

    def _publish(self) -> None:
        if self._bridge.closed:
            return
        offers = {(s, offer.name): offer for s in self.servers.values() for offer in s.offers}
        crowded = len(offers) > MAX_OFFERED
        wanted = {key: (offer, crowded or not offer.portable) for key, offer in offers.items()}
        for key, (offer, deferred, handle) in list(self._tools.items()):
            if wanted.get(key) != (offer, deferred):
                handle.release()
                del self._tools[key]
        for key, (offer, deferred) in wanted.items():
            if key not in self._tools and (added := _add_tool(key[0], offer, deferred)):
                self._tools[key] = offer, deferred, added
        unknown = any(not s.catalog and s.state in _NOT_YET_STARTED for s in self.servers.values())
        self._discovery.update(needed=unknown or any(deferred for _, deferred in wanted.values()))


_NOT_YET_STARTED = ("starting", "idle")


def _add_tool(server: Server, offer: Offer, deferred: bool) -> Handle | None:
    spec = ToolSpec(
        f"{server.name}.{offer.name}", offer.description, offer.input_schema, offer.annotations
    )
    run, inspect = partial(server.call, offer), partial(server.inspect, offer)
    try:
        tool = Tool(spec, run, inspect, deferred=deferred, sessions=server.sessions)
        return server.bridge.add_tool(spec.name, tool)
    except Conflict as error:
        assert server.catalog
        server.catalog.skipped[offer.name] = str(error)
        return None

"""The set of servers, kept in step with config.toml, projects' files and what clients attach."""

import difflib
from pathlib import Path
from typing import Any

from pydantic import RootModel

from runtime_bridge import Event, NotFound, RuntimeBridge, is_within

from .attachments import Attachments
from .discovery import DiscoveryTools
from .launch import HostServices
from .projects import ProjectFiles, ProjectServer
from .server import Origin, Server, Source
from .tools import PublishedTools

MAX_SESSIONS = 10_000
"""How many sessions' folders are remembered. A session enters again with each turn and call."""

_NOT_YET_STARTED = ("starting", "idle")


class ServerPool:
    """Starts, replaces and stops the MCP servers, and knows which sessions each one serves."""

    def __init__(self, bridge: RuntimeBridge, services: HostServices) -> None:
        self.servers: dict[str, Server] = {}
        """By name, and those of projects' files by `NAME@FOLDER`."""
        self.attachments = Attachments(bridge, self.reconcile)
        self.projects = ProjectFiles(bridge.data_dir)
        self._bridge = bridge
        self._services = services
        self._scopes = bridge.child("servers")
        self._discovery = DiscoveryTools(bridge, self.servers)
        self._tools = PublishedTools()
        self._folders: dict[str, Path] = {}
        self._configured: dict[str, Any] = {}
        bridge.listen("config.changed", lambda _: self.reconcile())
        bridge.listen("credentials.changed", self._on_secret)
        for event_type in ("session.created", "session.updated"):
            bridge.listen(event_type, self._on_folder)
        self.reconcile()

    def get(self, name: str) -> Server:
        if server := self.servers.get(name):
            return server
        match [key for key, server in self.servers.items() if server.name == name]:
            case [only]:
                return self.servers[only]
            case [_, *_] as several:
                raise NotFound(f"Several projects have it. Name one of: {', '.join(several)}.")
        near = difflib.get_close_matches(name[:100], self.servers, n=1)
        hint = f"Did you mean {near[0]}?" if near else "`hostd mcp list` shows them all."
        raise NotFound(f"There is no MCP server {name[:100]!r}. {hint}")

    def read_project(self, cwd: Path) -> tuple[list[ProjectServer], list[str]]:
        """Apply a project's files. Return their servers, less those that config.toml replaces."""
        before = self.projects.trusted
        servers, problems = self.projects.read(cwd)
        if {s.key: s for s in before} != {s.key: s for s in self.projects.trusted}:
            self.reconcile()
        return [server for server in servers if not self._is_replaced(server)], problems

    def enter(self, session_id: str, cwd: Path) -> tuple[list[ProjectServer], list[str]]:
        """Give a session the servers of its folder. Returns what `read_project` does."""
        found = self.read_project(cwd)
        moved = self._folders.pop(session_id, None) != cwd
        self._folders[session_id] = cwd
        if len(self._folders) > MAX_SESSIONS:
            del self._folders[next(iter(self._folders))]
        if moved and any(server.project for server in self.servers.values()):
            self._assign()
        return found

    def reconcile(self) -> None:
        """Start, stop or replace each server whose table has changed, and no other."""
        self._configured = self._bridge.settings(RootModel[dict[str, Any]], "mcp_servers").root
        own: dict[Origin, dict[str, Any]] = {
            "client": self.attachments.tables,
            "config": self._configured,
        }
        sources = {
            name: Source(name, name, table, origin)
            for origin, tables in own.items()
            for name, table in tables.items()
        }
        for each in self.projects.trusted:
            if not self._is_replaced(each):
                sources[each.key] = Source(each.key, each.name, each.running().table(), "project")
        closing = {}
        for key, server in list(self.servers.items()):
            if sources.get(key) != server.source:
                closing[key] = self.servers.pop(key).bridge
                server.bridge.release()
        for key in sorted(sources.keys() - self.servers.keys()):
            bridge = self._scopes.child(f"server:{key}")
            self.servers[key] = Server(
                bridge, sources[key], self._services, self._publish, closing.get(key)
            )
        self._assign()

    def _is_replaced(self, server: ProjectServer) -> bool:
        """The user's rules on a name are meant for the user's own server of that name."""
        table = self._configured.get(server.name)
        project = table.get("project") if isinstance(table, dict) else None
        return table is not None and project in (None, str(server.folder))

    def _assign(self) -> None:
        for server in self.servers.values():
            if server.source.origin == "client":
                server.sessions = self.attachments.sessions_of(server.name)
            elif project := server.project:
                folders = self._folders.items()
                server.sessions = {session for session, cwd in folders if is_within(cwd, [project])}
        self._publish()

    def _on_folder(self, event: Event) -> None:
        if "cwd" in event:
            self.enter(event["session_id"], Path(event["cwd"]))

    def _on_secret(self, event: Event) -> None:
        for server in self.servers.values():
            if server.variables.is_stale(event["name"]):
                server.restart()

    def _publish(self) -> None:
        if self._bridge.closed:
            return
        in_use = [server for server in self.servers.values() if server.sessions != set()]
        any_deferred = self._tools.update(in_use)
        unknown = any(not server.catalog and server.state in _NOT_YET_STARTED for server in in_use)
        self._discovery.update(needed=unknown or any_deferred)

"""The `mcp.*` methods."""

import json
from pathlib import Path
from typing import Annotated, Any

import anyio.lowlevel
import anyio.to_thread
from pydantic import Field

from runtime_bridge import Caller, HostError, RuntimeBridge, is_within
from runtime_bridge.protocol import (
    Empty,
    ImportedMcpServer,
    McpImport,
    McpLog,
    McpLogin,
    McpSchema,
    McpServer,
    McpServers,
    McpState,
)

from .entry import ServerEntry, read_entry, snake_case
from .importing import MAX_SERVERS, MAX_TEXT, ImportedServer, find_servers, in_project
from .launch import HostServices, ServerLaunch, import_sdk
from .pool import ServerPool
from .secrets import SecretExtractor, login_name, secret_prefix
from .server import Server
from .trusting import existing_folder
from .variables import REFERENCE


class McpMethods:
    """The handlers of the `mcp.*` methods."""

    def __init__(self, bridge: RuntimeBridge, pool: ServerPool, services: HostServices) -> None:
        self._bridge = bridge
        self._pool = pool
        self._credentials = services.credentials

    def serve(self) -> None:
        self._bridge.add_method("mcp.list", self.list_servers)
        self._bridge.add_method("mcp.import", self.import_servers)
        self._bridge.add_method("mcp.attach", self.attach)
        self._bridge.add_method("mcp.schema", self.schema)
        self._bridge.add_method("mcp.configure", self.configure)
        self._bridge.add_method("mcp.logs", self.logs)
        self._bridge.add_method("mcp.restart", self.restart)
        self._bridge.add_method("mcp.remove", self.remove)
        self._bridge.add_method("mcp.login", self.login)
        self._bridge.add_method("mcp.finish_login", self.finish_login)

    async def list_servers(
        self, name: str | None = None, wait: bool = False, cwd: str | None = None
    ) -> McpServers:
        """Each MCP server's state and tools, or one's. With `wait`, once none is starting.

        With `cwd`, that project's trusted servers are started, and other projects' are left out.
        """
        await self._refresh()
        folder = existing_folder(cwd) if cwd else None
        if folder:
            self._pool.read_project(folder)
        for server in self._chosen(name, folder):
            if folder and server.source.origin == "project" and server.entry.enabled:
                server.instance(folder)
        for server in self._chosen(name, folder) if wait else ():
            await server.started()
        return {"servers": [server.describe() for server in self._chosen(name, folder)]}

    async def import_servers(
        self,
        text: Annotated[str, Field(max_length=MAX_TEXT)],
        replace: bool = False,
        project: Annotated[str, Field(pattern="^/")] | None = None,
    ) -> McpImport:
        """Add the servers in another client's JSON or TOML. Literal secrets go to auth.json."""
        found = await anyio.to_thread.run_sync(find_servers, text)
        if project:
            found = [in_project(each, project) for each in found]
        await self._refresh()
        return {"servers": [await self._take(each, replace) for each in found]}

    async def attach(
        self,
        caller: Caller,
        session_id: str,
        servers: Annotated[dict[str, dict[str, Any]], Field(max_length=MAX_SERVERS)],
    ) -> McpServers:
        """Give one session these entries' servers, until the next such call or a hang-up."""
        cwd = Path((await self._bridge.call("session.get", {"session_id": session_id}))["cwd"])
        names = self._pool.attachments.replace(caller, session_id, servers)
        for server in map(self._pool.get, names):
            if server.entry.enabled:
                server.instance(cwd)
        return {"servers": [self._pool.get(name).describe() for name in names]}

    def schema(self) -> McpSchema:
        """The JSON schema of a server's entry."""
        return {"schema": ServerEntry.model_json_schema()}

    async def configure(self, name: str, patch: dict[str, Any]) -> McpServer:
        """Change a server's entry in config.toml by a JSON merge patch, if the result is valid."""
        table = _patched((await self._configured(name)).source.table, {})
        if "enabled" in patch:  # other clients' spellings would contradict it
            spellings = (key for key in table if snake_case(key) in ("enabled", "disabled"))
            patch = dict.fromkeys(spellings) | patch
        entry, _ = read_entry(_patched(table, patch))
        await self._bridge.call("config.update", {"patch": {"mcp_servers": {name: patch}}})
        self._pool.reconcile()
        if (server := self._pool.get(name)).entry.enabled != entry.enabled:
            cause = "a profile or your company's defaults decide whether it is enabled"
            raise HostError(f"{name} stays as it is: {cause}.", kind="invalid_config")
        return server.describe()

    def logs(self, name: str) -> McpLog:
        """The last lines that a server wrote besides the protocol, with secrets hidden."""
        return {"lines": self._pool.get(name).log_lines()}

    async def restart(self, name: str) -> McpServer:
        """Stop a server and start it again. It answers at once."""
        await self._refresh()
        server = self._pool.get(name)
        server.restart()
        return server.describe()

    async def remove(self, name: str) -> Empty:
        """Stop a server, and delete its entry, its login and the secrets imported with it."""
        server = await self._configured(name)
        await self._write(name, None)
        if name in self._pool.servers:
            raise HostError(
                f"{name} comes from a profile or your company's defaults. To turn it off, set"
                f" `enabled = false` under [mcp_servers.{name}] in config.toml.",
                kind="invalid_config",
            )
        await server.bridge.aclose()
        server.catalog_file.unlink(missing_ok=True)
        server.editable_file.unlink(missing_ok=True)
        self._forget(login_name(name), *self._unused_secrets(server))
        return {}

    async def login(self, name: str, port: Annotated[int, Field(gt=0, le=65_535)]) -> McpLogin:
        """Begin an OAuth login. The browser will return to loopback, on the port in the answer."""
        launch = await self._launch(name)
        from .oauth import begin_login

        return await begin_login(launch, port, self._pool.get(name).challenge)

    async def finish_login(
        self, name: str, callback_url: Annotated[str, Field(max_length=65_536)]
    ) -> McpServer:
        """End a login with the address that the browser was sent to, and connect."""
        launch = await self._launch(name)
        from .oauth import finish_login

        await finish_login(launch, callback_url)
        self._pool.get(name).challenge = None
        return await self.restart(name)

    def _chosen(self, name: str | None, folder: Path | None) -> list[Server]:
        def is_listed(server: Server) -> bool:
            project = server.project if server.source.origin == "project" else None
            return not (folder and project) or is_within(folder, [project])

        listed = [server for _, server in sorted(self._pool.servers.items()) if is_listed(server)]
        if name is None:
            return listed
        return [each for each in listed if each.name == name][-1:] or [self._pool.get(name)]

    async def _configured(self, name: str) -> Server:
        """Return a server, if its entry is one that hostd can change."""
        await self._refresh()
        server = self._pool.get(name)
        if server.source.origin == "client":
            raise HostError(f"An editor attached {name}. Remove it there.", kind="invalid_config")
        if server.source.origin == "project":
            way = f"`hostd trust --revoke --server {server.name}` stops it"
            raise HostError(f"{name} is in a project's file. {way}.", kind="invalid_config")
        return server

    async def _launch(self, name: str) -> ServerLaunch:
        await self._refresh()
        server = self._pool.get(name)
        if not server.entry.url:
            cause = server.problem or "Only a server with a `url` has a login."
            raise HostError(cause, kind="invalid_config")
        await import_sdk()
        return server.launch()

    async def _take(self, found: ImportedServer, replace: bool) -> ImportedMcpServer | McpState:
        await anyio.lowlevel.checkpoint()  # each one rewrites config.toml, and there may be 200
        if found.entry is None:
            return _skipped(found, found.error)
        extractor = SecretExtractor(found.name, lambda name: self._credentials.get(name, {}))
        entry = extractor.entry(found.entry)
        existing = self._pool.servers.get(found.name)
        existing = None if existing and existing.source.origin != "config" else existing
        if existing and existing.entry not in (entry, found.entry) and not replace:
            return _skipped(
                found, "A server of this name has other settings. `--replace` overwrites them."
            )
        for name, value in extractor.secrets.items():
            if self._credentials.get(name, {}) != value:
                self._credentials.set(name, value)
        await self._write(found.name, entry)
        if existing:
            self._forget(*self._unused_secrets(existing))
        server = self._pool.get(found.name).describe()
        return {**server, "warnings": found.warnings, "secrets": sorted(extractor.secrets)}

    def _unused_secrets(self, former: Server) -> list[str]:
        """Return the secrets that were imported with a server and that no entry uses any more."""
        in_use = _references([server.source.table for server in self._pool.servers.values()])
        unused = _references(former.source.table) - in_use
        return [name for name in unused if name.startswith(secret_prefix(former.name))]

    def _forget(self, *secrets: str) -> None:
        for name in secrets:
            if self._credentials.get(name, {}):
                self._credentials.set(name, None)

    async def _write(self, name: str, entry: ServerEntry | None) -> None:
        key = f"mcp_servers.{json.dumps(name, ensure_ascii=False)}"
        await self._bridge.call("config.set", {"key": key, "value": entry and entry.table()})
        self._pool.reconcile()

    async def _refresh(self) -> None:
        """Apply any edit to config.toml that has not been noticed yet."""
        await self._bridge.call("config.get", {"key": "runtime"})
        self._pool.reconcile()


def _skipped(found: ImportedServer, error: str | None) -> McpState:
    return {"name": found.name, "state": "skipped", "error": error, "warnings": found.warnings}


def _patched(table: object, patch: dict[str, Any]) -> dict[str, Any]:
    before = table if isinstance(table, dict) else {}
    inner = {k: _patched(before.get(k), v) for k, v in patch.items() if isinstance(v, dict)}
    return {key: value for key, value in (before | patch | inner).items() if value is not None}


def _references(tables: object) -> set[str]:
    return {hit[1] for hit in REFERENCE.finditer(repr(tables))}

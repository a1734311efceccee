"""One configured server: its entry, what it offers, and the instances that serve it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio

from runtime_bridge import (
    Effects,
    HostError,
    Limits,
    RuntimeBridge,
    ToolContext,
    ToolOutput,
    is_within,
    read_text,
    repository_root,
    write_atomically,
)
from runtime_bridge.protocol import McpServer

from .catalog import Catalog, Offer
from .editable import code_paths, registry_hosts
from .entry import ServerEntry, check_name, read_entry
from .instance import Instance
from .launch import HostServices, ServerLaunch, SessionExpired, address_of
from .log import MAX_LINE, ServerLog
from .secrets import shown_target
from .variables import Variables

IDLE_SECONDS = 15 * 60
"""How long a workspace's own instance outlives its last use."""
IDLE_CHECK_SECONDS = 60
RETRY_URL_AFTER = 10.0
"""Networks come back by themselves, so a URL that failed is tried again when it is next needed."""

_BEST_FIRST = ("ready", "starting", "restarting", "needs_login", "failed")


Origin = Literal["config", "client", "project"]


@dataclass(frozen=True, slots=True)
class Source:
    """A server's table, and where it comes from."""

    key: str
    """Unique among all servers. The name is not, since projects choose their own."""
    name: str
    table: object
    origin: Origin


class Server:
    """A configured or attached server: its entry, its catalog and its running instances."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        source: Source,
        services: HostServices,
        on_change: Callable[[], None],
        previous: RuntimeBridge | None,
    ) -> None:
        self.bridge = bridge
        self.source = source
        self.name = source.name
        self.sessions: set[str] | None = None
        """The sessions that it serves. None if it serves all."""
        self.log = ServerLog()
        self.variables = Variables(services.credentials.get)
        self.challenge: Any = None
        """What the server last said about authorization, such as scopes that a login must add."""
        self.problem: str | None = None
        self._services = services
        self._on_change = on_change
        self._previous = previous
        self._instances: dict[Path | None, Instance] = {}
        try:
            check_name(self.name)
            self.entry, self.warnings = read_entry(source.table)
        except HostError as error:
            self.entry, self.warnings, self.problem = ServerEntry(enabled=False), [], str(error)
        digest = hashlib.sha256(os.fsencode(source.key)).hexdigest()[:16]
        self.catalog_file = bridge.data_dir / f"{digest}.json"
        self.catalog = Catalog.load(self.catalog_file, self.entry)
        project = self.entry.project
        self.project = Path(os.path.realpath(os.path.expanduser(project))) if project else None  # noqa: PTH111
        self.editable_file = bridge.data_dir / f"{digest}.editable"
        """Lists the folders with its code that an agent has been able to write."""
        self._editable = [Path(line) for line in read_text(self.editable_file).splitlines()]
        self._confined: dict[Path | None, Path | None] = {}
        """By workspace, the folder with editable code that put its instance in the sandbox."""
        self._checked: Sequence[Path] = ()
        if self.entry.enabled and (self.entry.per_workspace or source.origin == "project"):
            bridge.every(IDLE_CHECK_SECONDS, self._close_idle)
        elif self.entry.enabled:
            self._start(self.project, previous)

    @property
    def state(self) -> str:
        if best := self._best():
            return best.state
        return "failed" if self.problem else "idle" if self.entry.enabled else "disabled"

    @property
    def offers(self) -> list[Offer]:
        if self.catalog is None or self.state in ("disabled", "failed", "needs_login"):
            return []
        return [offer for offer in self.catalog.offers if self.entry.permits(offer.name)]

    @property
    def network(self) -> str:
        if self.entry.url:
            return "host rules"
        for_its_code = self._confined and all(self._confined.values())
        confined = self.entry.allowed_hosts is not None or for_its_code
        return "allowed hosts" if confined else "not confined"

    def confine_if_editable(self, limits: Limits) -> None:
        """Move the server into the sandbox for good, if these limits let its code be written."""
        writable, home = limits.writable, Path.home().resolve()
        if writable == self._checked or not self.entry.command or self.source.origin == "project":
            return
        self._checked = writable
        folders = [folder for folder in writable if not is_within(home, [folder])]
        with suppress(HostError):  # it cannot start, and its status says why
            # Code in an instance's own workspace is found when that instance starts.
            launch = self._expanded(Path("/") if self.entry.per_workspace else self.project)
            if self._holding_code(launch, [*self._editable, *filter(None, [self.project])]):
                return
            if len(folders) < len(writable) and limits.mode == "workspace-write":
                # Of the home itself, the dotfiles and installed programs stay read-only.
                code = filter(limits.can_write, code_paths(launch.entry, launch.cwd))
                below = (path.relative_to(home) for path in code if home in path.parents)
                folders += [home / path.parts[0] if path.parent.name else home for path in below]
            if folder := self._holding_code(launch, folders):
                self._editable.append(folder)
                self.restart()
                write_atomically(self.editable_file, "".join(f"{f}\n" for f in self._editable))

    def instance(self, cwd: Path) -> Instance:
        """Return the instance that serves a session's folder, starting it if needed."""
        if not self.entry.enabled:
            raise self.unavailable(self.problem or "It has `enabled = false` in config.toml.")
        workspace = self.project or (cwd if self.entry.per_workspace else None)
        instance = self._instances.get(workspace) or self._start(workspace, self._previous)
        now = instance.last_used = anyio.current_time()
        if self.entry.url and instance.state == "failed" and now - instance.since > RETRY_URL_AFTER:
            return self._start(workspace, instance.bridge)
        return instance

    async def ready(self, cwd: Path) -> Instance:
        """Like `instance`, but wait until it is connected. Raise `HostError` if it fails."""
        while True:
            await (instance := self.instance(cwd)).settled()
            if instance.connection and not instance.bridge.closed:
                return instance
            if not instance.bridge.closed or self.bridge.closed:  # else it was restarted by hand
                raise self.unavailable(instance.error or "It was stopped.")

    async def started(self) -> None:
        while starting := [i for i in self._instances.values() if i.state == "starting"]:
            if self.bridge.closed:
                return
            await starting[0].started()

    def restart(self) -> None:
        for workspace, instance in list(self._instances.items()):
            self._start(workspace, instance.bridge)
        self._on_change()

    def launch(self, workspace: Path | None = None) -> ServerLaunch:
        launch = self._expanded(self.project or workspace)
        self._services.policy.admit_mcp_server(launch.entry.url or launch.argv)
        return launch

    async def inspect(self, offer: Offer, _: Mapping[str, Any], context: ToolContext) -> Effects:
        launch = self.launch(context.cwd)  # admin limits may have changed since it started
        url = launch.entry.url
        identity = repr(url or (list(launch.argv), launch.entry.cwd))
        return Effects(
            "external",
            hosts=(address_of(url),) if url else (),
            group=f"{self.name}:read-only" if offer.read_only else None,
            server=hashlib.sha256(identity.encode()).hexdigest()[:16],
            note="Its network is not confined." if self.network == "not confined" else None,
        )

    async def call(
        self, offer: Offer, arguments: Mapping[str, Any], context: ToolContext
    ) -> ToolOutput:
        with suppress(SessionExpired):
            return await self._call(offer, arguments, context)
        return await self._call(offer, arguments, context)  # in a new session

    async def _call(
        self, offer: Offer, arguments: Mapping[str, Any], context: ToolContext
    ) -> ToolOutput:
        instance = await self.ready(context.cwd)
        assert instance.connection
        instance.calls += 1
        try:
            return await instance.connection.call(offer, arguments, context)
        except SessionExpired:
            raise
        except HostError as error:
            self.challenge = error.details.get("challenge", self.challenge)
            raise HostError(self.mask(str(error)), kind=error.kind) from None
        finally:
            instance.calls -= 1
            instance.last_used = anyio.current_time()

    def describe(self) -> McpServer:
        best = self._best()
        connection = best.connection if best else None
        error = self.problem or (best.error if best else None)
        return {
            "name": self.name,
            "id": self.source.key,
            "origin": self.source.origin,
            "state": self.state,
            "error": error and self.mask(error),
            "warnings": [*self.warnings, *self._about_the_sandbox()],
            "project": self.entry.project,
            "transport": connection.transport if connection else self.entry.transport,
            "target": self.mask(shown_target(self.entry)),
            "network": None if self.problem else self.network,
            "protocol": connection.protocol if connection else None,
            "workspaces": [str(workspace) for workspace in self._instances if workspace],
            "tools": [
                {
                    "name": f"{self.name}.{offer.name}",
                    "description": offer.description,
                    "read_only": offer.read_only,
                }
                for offer in self.offers
            ],
            "skipped": self.catalog.skipped if self.catalog else {},
        }

    def log_lines(self) -> list[str]:
        return [self.mask(line)[:MAX_LINE] for line in self.log.lines]

    def mask(self, text: str) -> str:
        return self.variables.mask(self._services.policy.mask(text))

    def unavailable(self, cause: str) -> HostError:
        message = f"The MCP server {self.name} is not available. {self.mask(cause)}"
        return HostError(message, kind="mcp_unavailable")

    def _expanded(self, workspace: Path | None) -> ServerLaunch:
        variables = self.variables.within(workspace)
        entry = variables.expand(self.entry)
        return ServerLaunch(self.source.key, entry, variables, self.log, self._services)

    def _holding_code(self, launch: ServerLaunch, folders: Sequence[Path]) -> Path | None:
        """The first of these folders that holds code of the server, if that may confine it."""
        entry = launch.entry
        if not (folders and entry.command and entry.sandbox and entry.allowed_hosts is None):
            return None
        code = code_paths(entry, launch.cwd)
        return next((each for each in folders if any(is_within(p, [each]) for p in code)), None)

    def _about_the_sandbox(self) -> Iterator[str]:
        if folder := next(filter(None, self._confined.values()), None):
            yield (
                f"An agent can edit its code in {folder}, so it runs in the sandbox."
                " Give it `allowed_hosts`, or your rights with `sandbox = false`, in config.toml."
            )
        if blocked := list(self.log.blocked):
            how = "Add it to `allowed_hosts`."
            if self.source.origin == "project":
                how = f"To allow one: `hostd trust --server {self.name} --allow-host HOST`."
            yield f"The sandbox kept it from {', '.join(blocked)}. {how}"

    def _start(self, workspace: Path | None, previous: RuntimeBridge | None) -> Instance:
        if previous:
            previous.release()
        bridge = self.bridge.child(f"workspace:{workspace}" if workspace else "shared")
        instance = Instance(bridge, partial(self._prepare, workspace), self._changed, previous)
        self._instances[workspace] = instance
        return instance

    def _prepare(self, workspace: Path | None) -> ServerLaunch:
        launch = self.launch(workspace)
        if launch.entry.url:
            launch.check_host(launch.entry.url)
        own = [repository_root(workspace)] if workspace and workspace != Path.home() else []
        folder = self._confined[workspace] = self._holding_code(launch, [*own, *self._editable])
        if folder:
            confined = launch.entry.model_copy(update={"allowed_hosts": registry_hosts(self.entry)})
            launch = replace(launch, entry=confined, editable=folder)
        target = shown_target(self.entry)
        self._services.audit.record(
            "mcp.started", server=self.name, target=target, network=self.network
        )
        self.log.add("hostd", f"Starting {target}")
        return launch

    def _changed(self, catalog: Catalog | None) -> None:
        if catalog and catalog != self.catalog:
            self.catalog = catalog
            catalog.save(self.catalog_file, self.entry)
        self._on_change()

    def _best(self) -> Instance | None:
        return min(self._instances.values(), key=lambda i: _BEST_FIRST.index(i.state), default=None)

    async def _close_idle(self) -> None:
        for workspace, instance in list(self._instances.items()):
            if not instance.calls and anyio.current_time() - instance.last_used > IDLE_SECONDS:
                self._instances.pop(workspace).bridge.release()
                self._confined.pop(workspace, None)
        self._on_change()

"""What is needed to start a server. This module does not import the SDK."""

import hashlib
import importlib
import os
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import anyio.to_thread

from runtime_bridge import (
    Audit,
    Credentials,
    HostError,
    Policy,
    Process,
    RuntimeBridge,
    Sandbox,
    base_environment,
)

from .entry import ServerEntry
from .log import ServerLog
from .variables import Variables

MAX_MESSAGE = 32 << 20
GRACE = 2.0
"""Seconds that a server gets to shut down before it is killed or disconnected."""

_SANDBOX_TIMEOUT = 5.0


@dataclass(frozen=True, slots=True)
class HostServices:
    """The Host services that this plugin uses."""

    credentials: Credentials
    policy: Policy
    audit: Audit


class Lost(HostError):
    """The server went away or cannot be reached. Trying again may help."""

    kind = "mcp_lost"


class SessionExpired(Lost):
    """The server rejected a message because its session has expired. Nothing ran."""


class LoginNeeded(HostError):
    """The server requires an OAuth login."""

    kind = "login_needed"


@dataclass(frozen=True, slots=True)
class ServerLaunch:
    """The settings and services for one start of a server."""

    name: str
    """For a server of a project's file, with that project's folder."""
    entry: ServerEntry
    """The entry with its variables expanded, so it may hold secrets."""
    variables: Variables
    log: ServerLog
    services: HostServices
    editable: Path | None = None
    """The folder in which an agent can edit its code, if that is why it is in the sandbox."""

    @property
    def workspace(self) -> Path | None:
        return self.variables.workspace

    @property
    def cwd(self) -> Path | None:
        """The folder that it starts in, or None for the user's home."""
        if not (self.workspace or self.entry.cwd):
            return None
        return (self.workspace or Path.home()) / _path(self.entry.cwd or "")

    @property
    def argv(self) -> list[str]:
        words = [self.entry.command or "", *self.entry.args]
        return [str(_path(word)) if word.startswith("~/") else word for word in words]

    def check_host(self, url: str) -> None:
        verdict = self.services.policy.host_verdict(address_of(url))
        if verdict and verdict.decision == "deny":
            message = f"The host {urlsplit(url).hostname} is denied. {verdict.reason}"
            raise HostError(message.strip(), kind="denied")

    async def open_process(self, bridge: RuntimeBridge) -> Process:
        cwd = self.cwd or Path.home()
        env = base_environment() | self.entry.env
        if self.entry.allowed_hosts is None:
            return await bridge.open_process(self.argv, cwd=cwd, env=env, grace=GRACE)
        sandbox = await _sandbox(bridge)
        scratch = self._scratch_folder()
        roots = [cwd / _path(root) for root in self.entry.writable_roots]
        limits = self.services.policy.limits(
            self.workspace or self.editable or scratch, scratch, roots
        )
        return await sandbox.open_process(
            bridge, self.argv, limits=limits, network=self._may_reach, cwd=cwd, env=env, grace=GRACE
        )

    async def _may_reach(self, host: str, port: int) -> bool:
        verdict = self.services.policy.host_verdict(_address(host, port))
        allowed = not (verdict and verdict.decision == "deny") and any(
            fnmatchcase(name.lower(), pattern.strip().lower())
            for pattern in self.entry.allowed_hosts or ()
            for name in (host, f"{host}:{port}")
        )
        what = {"host": host, "port": port, "purpose": "mcp", "server": self.name}
        self.services.audit.record("connection", decision="allow" if allowed else "deny", **what)
        if not allowed:
            self.log.add_blocked(host, port)
        return allowed

    def _scratch_folder(self) -> Path:
        """Return the server's writable folder. It is outside hostd's home, which is hidden."""
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = caches / "hostd" / "mcp" / hashlib.sha256(self.name.encode()).hexdigest()[:16]
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder.resolve()


async def import_sdk() -> None:
    """Import the SDK in a thread, because it is slow enough to delay running turns."""
    for module in ("mcp", "mcp.client.oauth", "mcp.client.sse", "jsonschema"):
        await anyio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)


def address_of(url: str) -> str:
    """Return a URL's `host:port`, the form that host rules match."""
    with suppress(ValueError, KeyError):
        parts = urlsplit(url)
        default = {"http": 80, "https": 443}[parts.scheme]
        if parts.hostname:
            return _address(parts.hostname, parts.port or default)
    raise HostError("Its `url` is not an http:// or https:// address.", kind="invalid_config")


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _sandbox(bridge: RuntimeBridge) -> Sandbox:
    with anyio.move_on_after(_SANDBOX_TIMEOUT):
        sandbox: Sandbox = await bridge.require("sandbox")
        if (await sandbox.status()).enforces_hosts:
            return sandbox
    raise HostError(
        "The server was not started, because no sandbox here can limit its hosts."
        " `hostd doctor` says what is missing.",
        kind="no_sandbox",
    )


def _path(written: str) -> Path:
    return Path(os.path.expanduser(written))  # noqa: PTH111  (it does not raise on `~nobody`)

"""The services around the gate: the Host's `audit` and `policy`, and a plugin's `sandbox`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .._process.executions import Judge
    from .._process.launch import Stdio
    from .._process.process import Process
    from .bridge import RuntimeBridge
    from .network import Network
    from .tools import Limits, Verdict


class Audit(Protocol):
    """The `audit` service, which appends to the audit record."""

    def record(self, kind: str, /, **fields: object) -> None:
        """Append a record, with secrets masked. If this raises, do not perform the action."""


class Policy(Protocol):
    """The `policy` service, which applies the rules to what a plugin does outside a tool call."""

    def admit_mcp_server(self, command_or_url: Sequence[str] | str) -> None:
        """Raise a `HostError` if the administrator does not allow this MCP server."""

    def admit_sandbox(self, backend: str | None) -> None:
        """Raise if the administrator forbids this sandbox back end. None means no sandbox."""

    def host_verdict(self, host: str) -> Verdict | None:
        """Return the verdict of the administrator's and user's rules on `host[:port]`, if any."""

    def limits(self, cwd: Path, temp_dir: Path, writable: Sequence[Path] = ()) -> Limits:
        """Return the limits of a workspace-write session in `cwd`, for a plugin's own process."""

    def reserved_ports(self, env: Mapping[str, str]) -> tuple[int, ...]:
        """Return `SandboxSession.reserved_ports` for a session with these variables."""

    def mask(self, text: str, session_id: str | None = None) -> str:
        """Return `text` with the value of every known secret masked."""


@dataclass(frozen=True, slots=True)
class SandboxStatus:
    """Which sandbox back end is in use, and what it can enforce."""

    backend: str | None
    """None if no back end works here."""
    _: KW_ONLY
    enforces_hosts: bool = False
    """Whether a process can be restricted to connecting through the proxy."""
    enforces_read_only: bool = False
    """Whether the kernel protects those of `Limits.read_only` that exist."""
    private_tmp: bool = False
    """Whether a process sees `Limits.temp` as /tmp."""
    not_enforced: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SandboxSession:
    """The session that a process belongs to. A session's processes share one loopback."""

    id: str
    bridge: RuntimeBridge
    """Owns what they share."""
    _: KW_ONLY
    publish: bool = False
    """Whether this process's servers are also reachable on the machine's 127.0.0.1."""
    reserved_ports: tuple[int, ...] = ()
    """The machine's ports at which no server of it may appear."""


class Sandbox(Protocol):
    """The `sandbox` service, which starts confined processes."""

    async def status(self) -> SandboxStatus:
        """Return what the sandbox can do on this machine."""

    async def open_process(
        self,
        bridge: RuntimeBridge,
        argv: Sequence[str],
        *,
        limits: Limits,
        network: Network,
        cwd: Path,
        env: Mapping[str, str],
        stdin: Stdio = "pipe",
        stdout: Stdio = "pipe",
        stderr: Stdio = "pipe",
        grace: float = 5.0,
        session: SandboxSession | None = None,
        judge: Judge | None = None,
    ) -> Process:
        """Start a confined process that `bridge` owns. It never starts one unconfined."""

    def explain(self, output: str, limits: Limits) -> str | None:
        """Return a hint for the model, if a command's output suggests the sandbox made it fail."""

"""The services around the gate: the Host's `audit` and `policy`, and a plugin's `sandbox`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from .._process.launch import Stdio
    from .._process.process import Process
    from .bridge import RuntimeBridge
    from .tools import Limits, Verdict

Network: TypeAlias = Literal["none", "open"] | Callable[[str, int], Awaitable[bool]]
"""No network, all of it, or a proxy that asks this function about each host and port."""


class Audit(Protocol):
    """The `audit` service."""

    def record(self, kind: str, /, **fields: object) -> None:
        """Append a record, with secrets masked. If this raises, do not act."""


class Policy(Protocol):
    """The `policy` service: the rules, for what a plugin does outside any call."""

    def admit_mcp_server(self, command_or_url: Sequence[str] | str) -> None:
        """Raises a `HostError` if the administrator does not allow this server."""

    def admit_sandbox(self, backend: str | None) -> None:
        """Raises if the administrator lets no agent work under this back end, or under none."""

    def host_verdict(self, host: str) -> Verdict | None:
        """What the administrator's and the user's rules say about `host[:port]`, if anything."""

    def limits(self, cwd: Path, temp_dir: Path, writable: Sequence[Path] = ()) -> Limits:
        """What a workspace-write session in `cwd` may touch: for a process that a plugin owns."""

    def mask(self, text: str, session_id: str | None = None) -> str:
        """`text` without the value of any known secret."""


@dataclass(frozen=True, slots=True)
class SandboxStatus:
    backend: str | None
    """None if no back end works here."""
    _: KW_ONLY
    enforces_hosts: bool = False
    """A process can be held to the proxy."""
    not_enforced: tuple[str, ...] = ()


class Sandbox(Protocol):
    """The `sandbox` service."""

    async def status(self) -> SandboxStatus: ...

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
    ) -> Process:
        """Start a confined process that `bridge` owns. It never starts one unconfined."""

    def explain(self, output: str, limits: Limits) -> str | None:
        """Words for the model, if a failed command's output looks like the sandbox's doing."""

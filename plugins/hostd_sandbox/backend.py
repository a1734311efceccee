"""What a back end is: something that turns a command and its limits into a way to start it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from runtime_bridge import Confinement, Limits, Process, Reach, RuntimeBridge, SandboxStatus

from .paths import is_real, outermost, within


class Unavailable(Exception):
    """A back end cannot work on this machine. The message says why."""


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    limits: Limits
    network: bool = False
    """All of it."""
    proxy_port: int = 0

    def hidden(self) -> list[str]:
        return outermost(self.limits.unreadable)

    def writable(self) -> list[str]:
        """One that has become a link since the limits were worked out is left out."""
        hidden = self.hidden()
        paths = outermost(self.limits.writable)
        return [path for path in paths if not within(path, hidden) and is_real(path)]

    def reach(self) -> Reach:
        return Reach(
            network=self.network,
            proxy_port=self.proxy_port,
            folders=self.limits.writable,
            except_folders=self.limits.unreadable,
        )


@dataclass(frozen=True, slots=True)
class Start:
    argv: Sequence[str]
    env: Mapping[str, str]
    pass_fds: Sequence[int] = ()
    confinement: Confinement = field(default_factory=Confinement)

    async def open(self, bridge: RuntimeBridge, cwd: Path, **options: Any) -> Process:
        return await bridge.open_process(
            self.argv,
            cwd=cwd,
            env=self.env,
            pass_fds=self.pass_fds,
            confinement=self.confinement,
            **options,
        )


class Backend(Protocol):
    @property
    def status(self) -> SandboxStatus: ...

    def prepare(self, command: Command, lent: ExitStack) -> Start:
        """`lent` closes once the process has started."""

"""The interface of a sandbox back end, which turns a command and its limits into a process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from runtime_bridge import Confinement, Limits, Process, Reach, RuntimeBridge, SandboxStatus

from .paths import is_real, outermost, within


class Unavailable(Exception):
    """A back end cannot work on this machine. The message says why."""

    def __init__(self, message: str, *, temporary: bool = False) -> None:
        super().__init__(message)
        self.temporary = temporary


@dataclass(frozen=True, slots=True)
class Command:
    """A command to confine, with its file limits and its network access."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    limits: Limits
    network: bool = False
    """Whether the whole network is open to it."""
    proxy_port: int = 0

    def hidden(self) -> list[str]:
        """Return the paths that the command may not read."""
        return outermost(self.limits.unreadable)

    def writable(self) -> list[str]:
        """Return the paths that it may write, without any that has since become a link."""
        hidden = self.hidden()
        paths = outermost(self.limits.writable)
        return [path for path in paths if not within(path, hidden) and is_real(path)]

    def reach(self) -> Reach:
        """Return what the connection broker should let it connect to."""
        return Reach(
            network=self.network,
            proxy_port=self.proxy_port,
            folders=self.limits.writable,
            except_folders=self.limits.unreadable,
        )


@dataclass(frozen=True, slots=True)
class PreparedCommand:
    """The argv, environment and confinement that start a command in the sandbox."""

    argv: Sequence[str]
    env: Mapping[str, str]
    pass_fds: Sequence[int] = ()
    confinement: Confinement = field(default_factory=Confinement)

    async def open(self, bridge: RuntimeBridge, cwd: Path, **options: Any) -> Process:
        """Start the process, owned by `bridge`."""
        return await bridge.open_process(
            self.argv,
            cwd=cwd,
            env=self.env,
            pass_fds=self.pass_fds,
            confinement=self.confinement,
            **options,
        )


class Backend(Protocol):
    """A sandbox mechanism, such as bubblewrap or Landlock."""

    @property
    def status(self) -> SandboxStatus:
        """The back end's name, and what it does not enforce."""

    def prepare(self, command: Command, lent: ExitStack) -> PreparedCommand:
        """Prepare a command. Put descriptors on `lent` to have them closed after the start."""

"""What a back end is: something that turns a command and its limits into a way to start it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from runtime_bridge import Confinement, Limits, Process, Reach, RuntimeBridge, SandboxStatus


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

    def writable(self) -> list[Path]:
        """One that has become a link since the limits were worked out is left out."""
        paths = (path for path in self.limits.writable if not within(path, self.limits.unreadable))
        return [path for path in outermost(paths) if is_real(path)]

    def reach(self) -> Reach:
        return Reach(self.network, self.proxy_port, self.limits.writable, self.limits.unreadable)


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


def within(path: Path, folders: Iterable[Path]) -> bool:
    text = f"{path}/"  # many times quicker than `is_relative_to`
    return any(text.startswith(str(folder).rstrip("/") + "/") for folder in folders)


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(paths, key=str):
        if not within(path, kept):
            kept.append(path)
    return kept


def is_real(path: Path) -> bool:
    """It exists, and no link leads to it."""
    try:
        return path.exists() and path.resolve() == path
    except (OSError, RuntimeError):
        return False


def way_to(protected: Iterable[Path], writable: Sequence[Path]) -> list[Path]:
    """The writable folders above protected paths: renaming one would move them from protection."""
    above = {folder for path in protected for folder in path.parents}
    return sorted(folder for folder in above if folder not in writable and within(folder, writable))

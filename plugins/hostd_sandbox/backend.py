"""The interface of a sandbox back end, which turns a command and its limits into a process."""

import errno
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from runtime_bridge import (
    Confinement,
    Judge,
    Limits,
    Process,
    Quota,
    Reach,
    RuntimeBridge,
    SandboxStatus,
    is_within,
)

from .paths import is_real, outermost, within
from .shared import SharedSandbox, lend

SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Unavailable(Exception):
    """A back end cannot work on this machine. The message says why."""

    def __init__(self, message: str, *, temporary: bool = False) -> None:
        super().__init__(message)
        self.temporary = temporary

    @classmethod
    def from_output(cls, output: bytes, code: int) -> "Unavailable":
        """Describe the failure of a program by the last line of its output."""
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
        # bwrap exits with 1 whatever failed, and reports the errno only as its text.
        short = any(os.strerror(number) in last_line for number in SHORTAGES)
        return cls(last_line or f"a trial run ended with exit code {code}", temporary=short)


@dataclass(frozen=True)
class Command:
    """A command to confine, with its file limits and its network access.

    What depends on the files is worked out once, at the command's start.
    """

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    limits: Limits
    network: bool = False
    """Whether the whole network is open to it."""
    proxy_port: int = 0
    publish: bool = False
    """Whether its servers are reachable from the machine."""
    reserved_ports: Sequence[int] = ()
    quota: Quota | None = None

    @cached_property
    def home_entries(self) -> dict[Path, bool]:
        """`Limits.home_entries`, which lists folders."""
        return self.limits.home_entries()

    def hidden(self, *, homes: bool = True) -> list[str]:
        """Return the paths that the command may not read. Without `homes`, skip `empty_homes`."""
        emptied = [] if homes else self.empty_homes
        private = (path for path, shown in self.home_entries.items() if not shown)
        left = (path for path in private if not within(str(path), emptied))
        return outermost([*self.limits.unreadable, *left])

    @cached_property
    def empty_homes(self) -> list[str]:
        """The homes that can start empty. What is written to a writable one must last."""
        roots = [*map(str, self.limits.writable), *map(str, self.limits.unreadable)]
        homes = [home for home in self.limits.homes if home.name and is_real(str(home))]
        return outermost(home for home in homes if not within(str(home), roots))

    def copies(self) -> dict[Path, Path]:
        """Return the settings files that are shown as copies, with those copies."""
        view = self.limits.home_view
        return {file: shown for file, shown in self.limits.settings if view in shown.parents}

    def env_in_view(self) -> dict[str, str]:
        """Return the environment for a back end that cannot mount: it leads to the copies."""
        env, limits = dict(self.env), self.limits
        if not (limits.home_view and (copies := self.copies())):
            return env
        home, view = limits.homes[0], limits.home_view
        leading = {path for file in copies for path in (file, *file.parents)} - set(home.parents)
        for name, value in self.env.items():
            if name == "HOME" or (Path(value) in leading and not name.endswith("PWD")):
                env[name] = str(view if name == "HOME" else view / Path(value).relative_to(home))
        if home / ".m2" in leading:  # Java takes the home from the user database
            env["MAVEN_OPTS"] = f"{env.get('MAVEN_OPTS', '')} -Duser.home={view}".strip()
        return env

    @cached_property
    def writable(self) -> list[str]:
        """The paths that it may write, without any that has since become a link."""
        hidden = outermost(self.limits.unreadable)
        roots = self.limits.writable
        paths = dict.fromkeys(
            (*outermost(roots), *outermost(filter(self.limits.is_private, roots)))
        )
        return [path for path in paths if not within(path, hidden) and is_real(path)]

    @cached_property
    def dotfiles(self) -> list[str]:
        """What stays read-only in a home that may be written, but for `writable` folders.

        That is its dotfiles, application data and `bin`. For a link it is the target.
        """
        limits = self.limits
        homes = (home for home in limits.homes if within(str(home), map(str, limits.writable)))
        entries = (entry for home in homes if os.access(home, os.R_OK) for entry in home.iterdir())
        fixed = (
            entry for entry in entries if limits.is_private(entry) or entry in limits.read_only
        )
        real = (Path(os.path.realpath(entry)) for entry in fixed)
        return outermost(
            path
            for path in real
            if path not in limits.writable
            and not any(home.is_relative_to(path) for home in limits.homes)
            and not (limits.can_write(path) and not limits.is_private(path))
            and os.access(path, os.F_OK)
        )

    def _git_configs(self) -> list[Path]:
        """Return git's read-only config files, but for any that a rule makes read-only as well."""
        fixed = self.limits.read_only
        configs = (path for path in self.limits.watched if path.name.startswith("config"))
        return [
            file
            for file in configs
            if file in fixed and sum(is_within(file, [path]) for path in fixed) == 1
        ]

    def reach(self, shared: SharedSandbox, lent: ExitStack) -> Reach:
        """Return what the connection broker should let it connect to."""
        return Reach(
            network=self.network,
            proxy_port=self.proxy_port,
            folders=self.limits.writable,
            except_folders=self.limits.unreadable,
            git_configs=self._git_configs(),
            servers=lend(shared.servers.fileno(), lent),
            reserved_ports=self.reserved_ports,
            publish=self.publish,
        )


@dataclass(frozen=True, slots=True)
class PreparedCommand:
    """The argv, environment and confinement that start a command in the sandbox."""

    argv: Sequence[str]
    env: Mapping[str, str]
    confinement: Confinement = field(default_factory=Confinement)

    def judged_by(self, judge: Judge | None) -> "PreparedCommand":
        """Return the command with a judge for the programs that it starts."""
        return replace(self, confinement=replace(self.confinement, judge=judge))

    async def open(self, bridge: RuntimeBridge, cwd: Path, **options: Any) -> Process:
        """Start the process, owned by `bridge`."""
        return await bridge.open_process(
            self.argv,
            cwd=cwd,
            env=self.env,
            confinement=self.confinement,
            **options,
        )


class Backend(Protocol):
    """A sandbox mechanism, such as bubblewrap or Landlock."""

    @property
    def status(self) -> SandboxStatus:
        """The back end's name, and what it does not enforce."""

    async def prepare(
        self, command: Command, shared: SharedSandbox, lent: ExitStack
    ) -> PreparedCommand:
        """Prepare a command. Put descriptors on `lent` to have them closed after the start."""

"""Describes how to start a child process, and encodes that for its keeper."""

import marshal
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..protocol.errors import SpawnError

Stdio: TypeAlias = Literal["pipe", "null", "stdout"] | int
"""A pipe, /dev/null, the same as stdout (for stderr), or a descriptor that the caller closes."""

_MAX_PASSED = 32  # with stdio and the ruleset, below the keeper's MAX_DESCRIPTORS
_BASE_VARIABLES = frozenset(
    {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}
)


def base_environment(env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables of `env` that any program needs and that hold no secret."""
    return {
        name: value
        for name, value in env.items()
        if name in _BASE_VARIABLES or name.startswith(("LC_", "XDG_"))
        if name != "TMPDIR" or os.access(value, os.F_OK)  # it may have been deleted since
    }


@dataclass(frozen=True, slots=True, kw_only=True)
class Reach:
    """What a confined tree may connect to, besides the servers that it starts itself."""

    network: bool = False
    """Whether it may connect to any IP address."""
    proxy_port: int = 0
    """An HTTP proxy on 127.0.0.1. Connections to other local servers are tunnelled through it."""
    folders: Sequence[os.PathLike[str]] = ()
    """The folders whose unix sockets it may connect to."""
    except_folders: Sequence[os.PathLike[str]] = ()
    git_configs: Sequence[os.PathLike[str]] = ()
    """Read-only config files, to which the broker makes the harmless changes that git asks for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Confinement:
    """Linux restrictions that hold for the child and all its descendants."""

    landlock_ruleset: int | None = None
    """A ruleset's descriptor, which the caller closes. Root keeps only its file capabilities."""
    seccomp_filter: bytes = b""
    """A classic BPF program."""
    reach: Reach | None = None
    """Decides the `connect` and `listen` calls for which the filter returns USER_NOTIF."""


@dataclass(frozen=True, slots=True)
class Launch:
    """Everything that a keeper needs to start one child."""

    argv: Sequence[str | os.PathLike[str]]
    cwd: str | os.PathLike[str]
    env: Mapping[str, str]
    stdio: tuple[Stdio, Stdio, Stdio]
    pass_fds: Sequence[int]
    confinement: Confinement

    def encode(self) -> bytes:
        """Validate the request, and encode it for the keeper."""
        argv = [os.fsencode(word) for word in self.argv]
        cwd = os.fsencode(os.path.abspath(self.cwd))  # noqa: PTH100
        env = {os.fsencode(name): os.fsencode(value) for name, value in self.env.items()}
        if any(b"\0" in text for text in (*argv, cwd, *env, *env.values())):
            raise SpawnError("A command, its folder and its environment cannot contain a NUL byte.")
        if len(self.pass_fds) > _MAX_PASSED:
            raise SpawnError(f"A child can be passed at most {_MAX_PASSED} descriptors.")
        for stream, how in zip(("stdin", "stdout", "stderr"), self.stdio, strict=True):
            words = ("pipe", "null", "stdout") if stream == "stderr" else ("pipe", "null")
            if how not in words and not (isinstance(how, int) and how >= 0):
                raise SpawnError(f"{stream} must be a descriptor or one of {words}, not {how!r}.")
        request = marshal.dumps(
            {
                "argv": argv,
                "cwd": cwd,
                "env": {name: value for name, value in env.items() if name and b"=" not in name},
                "landlock": self.confinement.landlock_ruleset is not None,
                "seccomp": self.confinement.seccomp_filter,
                "reach": self.confinement.reach and _as_arguments(self.confinement.reach),
            }
        )
        return len(request).to_bytes(4, "big") + request

    def explain(self, step: str, errno: int) -> str:
        """Return the message for a start that failed at `step`."""
        program, cause = os.fspath(self.argv[0]), os.strerror(errno)
        if step == "cwd":
            return f"Cannot run {program!r} in {os.fspath(self.cwd)}: {cause}."
        if step == "exec" and isinstance(OSError(errno, cause), FileNotFoundError):
            return f"Cannot run {program!r}: not found. Install it, or give its full path."
        return f"Cannot {'confine' if step == 'confine' else 'run'} {program!r}: {cause}."


def _as_arguments(reach: Reach) -> tuple[object, ...]:
    folders = (
        list(map(os.fsencode, paths))
        for paths in (reach.folders, reach.except_folders, reach.git_configs)
    )
    return reach.network, reach.proxy_port, *folders

"""Describes how to start a child process, and encodes that for its keeper."""

import marshal
import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, TypeAlias

from ..protocol.errors import HostError, SpawnError
from .executions import Judge

Stdio: TypeAlias = Literal["pipe", "null", "stdout", "terminal"] | int
"""A pipe, /dev/null, the same as stdout (for stderr), or a descriptor that the caller closes.

`terminal`, for stdin, gives the child a terminal as all three streams. `Process.stdout` reads it.
"""

_UMASK = "HOSTD_UMASK"
"""The variable that carries a client's umask, in octal, to all that gets its environment."""

_MAX_PASSED = 32  # with stdio and the confinement's, below the keeper's MAX_DESCRIPTORS
_BASE_VARIABLES = frozenset(
    {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}
)


def base_environment(env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables of `env` that any program needs and that hold no secret."""
    return {
        name: value
        for name, value in env.items()
        if name in _BASE_VARIABLES or name == _UMASK or name.startswith(("LC_", "XDG_"))
        if name != "TMPDIR" or os.access(value, os.F_OK)  # it may have been deleted since
    }


def umask_in(env: Mapping[str, str]) -> int:
    """Return the permissions that new files must lack for a client, besides the Host's umask."""
    try:
        return int(env.get(_UMASK) or "0", 8) & 0o077
    except ValueError:
        raise HostError(f"{_UMASK} must be an octal number, such as 077.") from None


@dataclass(frozen=True, slots=True, kw_only=True)
class Reach:
    """What a confined tree may connect to, besides the servers that it starts itself."""

    network: bool = False
    """Whether it may connect to any IP address."""
    proxy_port: int = 0
    """An HTTP proxy on 127.0.0.1. Connections to other local servers are tunnelled through it."""
    folders: Sequence[os.PathLike[str]] = ()
    """The folders whose unix sockets it may connect to, and whose files' attributes it may set."""
    except_folders: Sequence[os.PathLike[str]] = ()
    read_only: Sequence[str] = ()
    """Paths in `folders` whose attributes stay as they are."""
    git_configs: Sequence[os.PathLike[str]] = ()
    """Read-only config files, to which the broker makes the harmless changes that git asks for."""
    servers: int | None = None
    """A file, opened to read and append. Trees that share it reach each other's servers."""
    reserved_ports: Sequence[int] = ()
    """Ports of the machine at which its servers may not appear."""
    publish: bool = False
    """Whether its servers get a port on the machine's 127.0.0.1. `Process.ports` lists them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Mounts:
    """What a child changes in its copy of a mount namespace, besides mounting its own /proc."""

    shared_memory: int
    """The size of its own /dev/shm, in bytes. With 0 it keeps the namespace's."""
    tmp: os.PathLike[str] | str = ""
    """A folder to mount at /tmp."""
    tmp_entries: Sequence[str] = ()
    """The names in the namespace's /tmp that stay visible in that folder."""
    read_only: Sequence[str] = ()
    """Paths that are kept read-only while the tree runs, even if they are replaced from outside."""
    hidden: Sequence[str] = ()
    """Paths that are kept unreadable in the same way."""


def is_mount_point(path: str | os.PathLike[str]) -> bool:
    """Return whether an entry of `Mounts.tmp` was made only to mount one of `tmp_entries` on.

    Through $TMPDIR a command can fill such an entry, which makes it the session's own.
    """
    try:
        if (status := os.lstat(path)).st_mode & 0o7777 != 0o1700:
            return False
        if not stat.S_ISDIR(status.st_mode):
            return not status.st_size
        with os.scandir(path) as entries:
            return next(entries, None) is None
    except OSError:
        return False


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota:
    """How much a tree may use, in bytes. Past that it is killed, and `Process.exceeded` is set."""

    memory: int
    temp: os.PathLike[str] | str
    temp_space: int
    """For the folder `temp`, which also may not hold more than its file system has left."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Confinement:
    """Linux restrictions that hold for the child and all its descendants."""

    landlock_ruleset: int | None = None
    """A ruleset's descriptor, which the caller closes. Root keeps only its file capabilities."""
    seccomp_filter: bytes = b""
    """A classic BPF program."""
    reach: Reach | None = None
    """Decides the `connect` and `listen` calls for which the filter returns USER_NOTIF."""
    namespaces: Mapping[str, int] = field(default_factory=dict)
    """The `user`, `net`, `ipc` and `mnt` namespaces to join, as descriptors of the caller's."""
    mounts: Mounts | None = None
    """With these it also gets a pid namespace, and root keeps only its file capabilities."""
    quota: Quota | None = None
    judge: Judge | None = None
    """Decides on each program that the child's descendants start. It rules out a terminal."""

    def descriptors(self) -> dict[str, int]:
        """Return the descriptors that the keeper needs, by the names that it knows them under."""
        servers = self.reach.servers if self.reach else None
        others = {"ruleset": self.landlock_ruleset, "servers": servers}
        return {**self.namespaces, **{name: fd for name, fd in others.items() if fd is not None}}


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
            words = ("pipe", "null", *{"stdin": ["terminal"], "stderr": ["stdout"]}.get(stream, ()))
            if how not in words and not (isinstance(how, int) and how >= 0):
                raise SpawnError(f"{stream} must be a descriptor or one of {words}, not {how!r}.")
        judged = ["judge"] if self.confinement.judge else []
        if judged and self.stdio[0] == "terminal":
            raise SpawnError("A process whose programs are judged cannot have a terminal.")
        request = marshal.dumps(
            {
                "argv": argv,
                "cwd": cwd,
                "env": {name: value for name, value in env.items() if name and b"=" not in name},
                "umask": umask_in(self.env),
                "terminal": self.stdio[0] == "terminal",
                "own_descriptors": [*self.confinement.descriptors(), *judged],
                "seccomp": self.confinement.seccomp_filter,
                "reach": _encoded(self.confinement.reach),
                "mounts": _encoded(self.confinement.mounts),
                "quota": _encoded(self.confinement.quota),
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


def _encoded(value: object) -> object:
    """Return a value in types that `marshal` takes, with paths as bytes."""
    match value:
        case Reach() | Mounts() | Quota():
            return {each.name: _encoded(getattr(value, each.name)) for each in fields(value)}
        case str() | os.PathLike():
            return os.fsencode(value)
        case Sequence():
            return list(map(_encoded, value))
    return value

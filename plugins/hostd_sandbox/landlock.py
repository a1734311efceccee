"""Landlock: the kernel checks each access against a list, and nothing needs to be installed.

Its rules can only grant access. To exclude a path, hostd grants the siblings of that path and of
each folder above it.
"""

import ctypes
import errno
import os
import platform
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import IntFlag, auto

from runtime_bridge import Confinement, SandboxStatus

from . import seccomp
from .backend import Command, PreparedCommand, Unavailable
from .paths import is_real, parents, within
from .shared import SharedSandbox


class Access(IntFlag):
    """Landlock's file access rights, in the kernel's bit order."""

    EXECUTE = auto()
    WRITE_FILE = auto()
    READ_FILE = auto()
    READ_DIR = auto()
    REMOVE_DIR = auto()
    REMOVE_FILE = auto()
    MAKE_CHAR = auto()
    MAKE_DIR = auto()
    MAKE_REG = auto()
    MAKE_SOCK = auto()
    MAKE_FIFO = auto()
    MAKE_BLOCK = auto()
    MAKE_SYM = auto()
    REFER = auto()  # ABI 2
    TRUNCATE = auto()  # ABI 3


_READ = int(Access.EXECUTE | Access.READ_FILE)
_WRITE = int(~(Access.MAKE_CHAR | Access.MAKE_BLOCK))
_ON_FILES = int(_READ | Access.WRITE_FILE | Access.TRUNCATE)
# Not all of /dev: root could read every file through the disk.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
_SHARED_MEMORY = _ON_FILES | Access.MAKE_REG | Access.REMOVE_FILE

_SYS_CREATE_RULESET, _SYS_ADD_RULE = 444, 445  # on every architecture
_GET_ABI, _PATH_BENEATH = 1, 1
_SCOPE_SIGNALS = 1 << 1  # ABI 6

_libc = ctypes.CDLL(None, use_errno=True)


class Landlock:
    """The back end that confines commands with a Landlock ruleset and a seccomp filter."""

    def __init__(self, highest_abi: int | None, *, brokered: bool) -> None:
        try:
            abi = _syscall(_SYS_CREATE_RULESET, None, 0, _GET_ABI)
        except OSError as error:
            off = error.errno == errno.EOPNOTSUPP
            cause = "it is not among the kernel's lsm= modules" if off else "it needs Linux 5.13"
            raise Unavailable(cause) from None
        self.abi = min(abi, highest_abi or abi)
        self._brokered = brokered
        self._handled = (1 << {1: 13, 2: 14}.get(self.abi, 15)) - 1
        self.status = SandboxStatus(
            "landlock", enforces_hosts=brokered, not_enforced=tuple(self._gaps())
        )

    async def prepare(
        self, command: Command, shared: SharedSandbox, lent: ExitStack
    ) -> PreparedCommand:
        """Build the ruleset and the filter for a command."""
        scoped = _SCOPE_SIGNALS if self.abi >= 6 else 0
        attributes = struct.pack("=QQQ", self._handled, 0, scoped)
        ruleset = _syscall(_SYS_CREATE_RULESET, attributes, len(attributes), 0)
        lent.callback(os.close, ruleset)
        for path, access in _grants(command):
            _grant(ruleset, path, access & self._handled)
        wanted = seccomp.FilterOptions(
            self._brokered,
            command.network,
            guard_truncation=self.abi < 3,
            shared_processes=True,
            broker_attributes=self._brokered,
        )
        program = seccomp.program(platform.machine(), wanted)
        reach = None
        if self._brokered:
            reach = replace(command.reach(shared, lent), read_only=command.dotfiles)
        confinement = Confinement(
            landlock_ruleset=ruleset, seccomp_filter=program, reach=reach, quota=command.quota
        )
        return PreparedCommand(command.argv, _environment(command), confinement)

    def _gaps(self) -> Iterator[str]:
        yield "git's hooks and config can be changed (the gate sets that aside), and so can .hostd"
        if not self._brokered:
            yield "the mode, owner and times of files outside the workspace can be changed"
        yield "the names of the files in an unreadable folder can be listed"
        yield "where a settings file in the home holds a token, HOME is a view of the home"
        yield "/tmp is read-only, so programs have to use $TMPDIR"
        yield "a command's server answers all local users, and a taken port is not moved"
        yield "/dev/shm, System V IPC, terminals and the list of processes are shared"
        if self.abi < 6:
            yield "the user's other processes can be signalled (Linux 6.12 stops that)"


def _environment(command: Command) -> dict[str, str]:
    """Lead programs away from the files that Landlock refuses and cannot replace."""
    env = command.env_in_view()
    # Cargo also looks for settings in each folder above, and fails on one that it may not read.
    # It has only this variable to end that search.
    homes = (file.parents[1] for file in command.copies() if file.parent.name == ".cargo")
    if (home := next(homes, None)) and home in command.cwd.parents:
        env["__CARGO_TEST_ROOT"] = str(home / command.cwd.relative_to(home).parts[0])
    # Java ignores $TMPDIR, and /tmp is read-only.
    if temp := command.limits.temp:  # first, so that the user's own choice wins
        options = f'-Djava.io.tmpdir="{temp}" {env.get("JAVA_TOOL_OPTIONS", "")}'
        env["JAVA_TOOL_OPTIONS"] = options.strip()
    return env


def _grants(command: Command) -> Iterator[tuple[str, int]]:
    hidden = command.hidden()
    yield "/", int(Access.READ_DIR)
    yield from ((path, _READ) for path in _paths_excluding("/", [*hidden, "/dev"]))
    yield from ((f"/dev/{name}", _ON_FILES) for name in _DEVICES)
    yield from ((path, int(_SHARED_MEMORY)) for path in _paths_excluding("/dev/shm", hidden))
    dotfiles = command.dotfiles
    for folder in command.writable:
        # Excluding a path stops new entries in the folders above it, so skip missing paths.
        inside = (path for path in (*hidden, *dotfiles) if within(path, [folder]))
        present = list(filter(os.path.lexists, inside))
        yield from ((path, _WRITE) for path in _paths_excluding(folder, present))


def _paths_excluding(root: str, excluded: Sequence[str]) -> Iterator[str]:
    """Yield the fewest paths that cover all of `root` except the excluded ones."""
    if within(root, excluded):
        return
    if not (inside := [path for path in excluded if within(path, [root])]):
        yield root
    above = {folder for path in inside for folder in parents(path)}
    for folder in above:
        if within(folder, [root]) and not within(folder, inside) and is_real(folder):
            yield from _entries(folder) - above - set(inside)


def _entries(folder: str) -> set[str]:
    try:
        with os.scandir(folder) as entries:
            return {entry.path for entry in entries if not entry.is_symlink()}
    except OSError:
        return set()


def _grant(ruleset: int, path: str, access: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return  # gone, or out of this user's reach anyway
    try:
        if access & ~_ON_FILES and not stat.S_ISDIR(os.fstat(target).st_mode):
            access &= _ON_FILES
        _syscall(_SYS_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, target), 0)
    except OSError as error:
        if error.errno != errno.EBADFD:  # the kernel's own file systems take no rules
            raise
    finally:
        os.close(target)


def _syscall(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    if (result := int(_libc.syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

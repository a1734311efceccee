"""bubblewrap: the machine's files mounted read-only, with processes and a network of its own."""

import ctypes
import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from runtime_bridge import Confinement, SandboxStatus

from . import seccomp
from .backend import Command, PreparedCommand, Unavailable
from .paths import is_real, outermost, within, writable_ancestors

# Not the user's PATH, which may lead into a workspace.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_CAP_SYS_ADMIN = 1 << 21
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


class Bubblewrap:
    """The back end that runs commands in namespaces with `bwrap`, under a seccomp filter."""

    def __init__(self, *, brokered: bool) -> None:
        if not (program := shutil.which("bwrap", path=_SYSTEM_PATH)):
            raise Unavailable("bwrap is not installed")
        self._program = program
        self._identity = _identity()
        self._brokered = brokered
        self._filter = seccomp.program(
            platform.machine(), seccomp.Filter(brokered, True, broker_renames=brokered)
        )
        gaps = ("a git control file that does not exist yet can be made (the gate sets it aside)",)
        self.status = SandboxStatus(
            "bubblewrap", enforces_hosts=brokered, enforces_read_only=True, not_enforced=gaps
        )

    def prepare(self, command: Command, lent: ExitStack) -> PreparedCommand:
        """Build the `bwrap` command. Its options go through a descriptor, to stay out of argv."""
        options = [*self._identity, "--unshare-pid", "--unshare-ipc"]
        options += [] if command.network else ["--unshare-net"]
        options += [*_mounts(command), "--chdir", str(command.cwd)]
        # bwrap itself is not confined, so a variable such as LD_PRELOAD must not apply to it.
        for name, value in (
            command.env if self._brokered else _without_tracking(command.env)
        ).items():
            if name and "=" not in name:
                options += ["--setenv", name, value]
        listed = os.fsencode("\0".join(options) + "\0")
        if listed.count(b"\0") > len(options):
            raise ValueError("its folder or its environment holds a NUL byte")
        file = _memory_file(b"bwrap-options")
        lent.callback(os.close, file)
        os.pwrite(file, listed, 0)
        reach = command.reach() if self._brokered else None
        argv = self._program, "--args", "3", "--", *command.argv
        return PreparedCommand(
            argv, {}, [file], Confinement(seccomp_filter=self._filter, reach=reach)
        )


def _memory_file(name: bytes) -> int:
    """Open a file that is never on disk. Some builds of Python lack `os.memfd_create`."""
    if (descriptor := int(_libc.memfd_create(name, _MFD_CLOEXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _identity() -> list[str]:
    """Root keeps only what it needs in a workspace that another user owns."""
    if os.geteuid():
        return ["--unshare-user"]
    held = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    options = ["--cap-drop", "ALL"] + ([] if held & _CAP_SYS_ADMIN else ["--unshare-user"])
    for capability in ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"):
        options += ["--cap-add", capability]
    return options


def _mounts(command: Command) -> Iterator[str]:
    writable = command.writable()
    homes, entries = command.empty_homes(), command.limits.home_entries()
    absent = [str(path) for path, shown in entries.items() if not shown]
    hidden = [
        path
        for path in filter(is_real, command.hidden(homes=False))
        if not (within(path, homes) and within(path, absent))
    ]
    read_only = outermost(command.limits.read_only)
    fixed = [path for path in read_only if within(path, writable) and is_real(path)]
    yield from ("--bind" if "/" in writable else "--ro-bind", "/", "/")
    yield from ("--dev", "/dev", "--proc", "/proc")
    yield from _home_mounts(command, homes, entries)
    for path in (
        *writable,
        *writable_ancestors([*fixed, *hidden], writable),
    ):  # a mount cannot be renamed
        if path != "/":
            yield from ("--bind" if path in writable else "--bind-try", path, path)
    for path in fixed:
        yield from ("--ro-bind-try", path, path)  # it may have gone since
    for path in hidden:
        if Path(path).is_dir():
            yield from ("--tmpfs", path, "--remount-ro", path)
        else:  # the mount forbids devices, so opening it fails
            yield from ("--ro-bind", os.devnull, path)
    for home in homes:
        yield from ("--remount-ro", home)


def _home_mounts(command: Command, homes: list[str], entries: Mapping[Path, bool]) -> Iterator[str]:
    """Each home is an empty folder plus what is shown, so a file that appears later is hidden."""
    copies = command.copies()
    for home in homes:
        yield from ("--tmpfs", home)
    for path, shown in entries.items():
        if not shown or path in copies or not within(str(path), homes):
            continue
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        else:
            yield from ("--ro-bind-try", str(path), str(path))
    for file, copy in copies.items():
        if within(str(file), homes) and is_real(str(file.parent)):
            yield from ("--ro-bind-try", str(copy), str(file))


def _without_tracking(env: Mapping[str, str]) -> dict[str, str]:
    """Turn off git's branch tracking, since only the broker could write it to .git/config."""
    count = env.get("GIT_CONFIG_COUNT", "")
    index = int(count) if count.isdecimal() and len(count) < 6 else 0
    return {
        **env,
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": "branch.autoSetupMerge",
        f"GIT_CONFIG_VALUE_{index}": "false",
    }

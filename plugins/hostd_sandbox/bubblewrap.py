"""bubblewrap: the machine's files mounted read-only, with processes and a network of its own.

`bwrap` only builds namespaces, and then exits: once for a session's network, and once for each set
of mounts. A command's keeper joins them, which is several times faster than building them again.
"""

import os
import platform
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from runtime_bridge import Confinement, Mounts, RuntimeBridge, SandboxStatus

from . import seccomp
from .backend import Command, PreparedCommand, Unavailable
from .paths import is_real, outermost, within, writable_ancestors
from .private_tmp import MachineTmp, PrivateTmp
from .shared import MountView, SharedSandbox, hold, lend

# Not the user's PATH, which may lead into a workspace.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_CAP_SYS_ADMIN = 1 << 21
_REPORT_AND_WAIT = "/bin/sh", "-c", "echo ready $$ && read _"


class Bubblewrap:
    """The back end that runs commands in namespaces from `bwrap`, under a seccomp filter."""

    def __init__(self, bridge: RuntimeBridge, *, brokered: bool) -> None:
        if not (program := shutil.which("bwrap", path=_SYSTEM_PATH)):
            raise Unavailable("bwrap is not installed")
        self._bridge = bridge
        self._program = program
        self._kinds = ("net", "ipc") if _may_mount() else ("user", "net", "ipc")
        self._brokered = brokered
        self._machine_tmp = MachineTmp()
        self._filter = seccomp.program(
            platform.machine(), seccomp.FilterOptions(brokered, True, broker_renames=brokered)
        )
        gaps = (
            "a git control file or a dotfile that does not exist yet can be made, and is set aside",
        )
        self.status = SandboxStatus(
            "bubblewrap",
            enforces_hosts=brokered,
            enforces_read_only=True,
            private_tmp=True,
            not_enforced=gaps,
        )

    async def prepare(
        self, command: Command, shared: SharedSandbox, lent: ExitStack
    ) -> PreparedCommand:
        """Choose the namespaces for a command, and build those that the session lacks."""
        async with shared.building:
            if not shared.namespaces:
                await self._build_network(shared)
            view = await self._view(command, shared)
            joined = {**shared.namespaces, "mnt": view.namespace}
            if command.network:
                del joined["net"]
            confinement = Confinement(
                seccomp_filter=self._filter,
                reach=command.reach(shared, lent) if self._brokered else None,
                namespaces={kind: lend(descriptor, lent) for kind, descriptor in joined.items()},
                mounts=_own_mounts(command, shared, self._machine_tmp),
                quota=command.quota,
            )
        env = command.env if self._brokered else _without_tracking(command.env)
        return PreparedCommand(command.argv, env, confinement)

    async def _build_network(self, shared: SharedSandbox) -> None:
        options = [*(f"--unshare-{kind}" for kind in self._kinds), "--bind", "/", "/"]
        async with self._running(options) as pid:
            shared.ensure_open()
            shared.namespaces = {
                kind: hold(f"/proc/{pid}/ns/{kind}", shared.descriptors) for kind in self._kinds
            }

    async def _view(self, command: Command, shared: SharedSandbox) -> MountView:
        """Return the mounts for a command's limits. They are built again if they are stale."""
        options = (*_mounts(command), *(() if _uses_dev(command) else ("--remount-ro", "/dev")))
        view = shared.views.pop(options, None)
        if view is None or view.is_stale():
            if view:
                view.close()
            view = MountView({word for word in options if word.startswith("/")})
            user = [shared.namespaces["user"]] if "user" in self._kinds else []
            async with self._running([*(["--userns", "4"] if user else []), *options], user) as pid:
                shared.ensure_open()
                view.capture(pid)
                shared.add_view(options, view)
        else:
            shared.add_view(options, view)
        return view

    @asynccontextmanager
    async def _running(
        self, options: Sequence[str], descriptors: Sequence[int] = ()
    ) -> AsyncIterator[int]:
        """Run `bwrap` for the length of the block, and yield the pid of a process inside."""
        with tempfile.TemporaryFile() as listed, ExitStack() as lent:
            os.pwrite(listed.fileno(), os.fsencode("\0".join(options) + "\0"), 0)
            process = await self._bridge.open_process(
                [self._program, "--args", "3", "--", *_REPORT_AND_WAIT],
                cwd="/",
                env={},
                stderr="stdout",
                grace=0,
                pass_fds=[listed.fileno(), *(lend(each, lent) for each in descriptors)],
            )
        async with process:
            assert process.stdout
            output = b""
            async for chunk in process.stdout:
                output += chunk
                if output.startswith(b"ready ") and output.endswith(b"\n"):
                    yield int(output.split()[1])
                    return
            raise Unavailable.from_output(output, await process.wait())


def _may_mount() -> bool:
    """Whether the Host needs no user namespace. Root in one could not write other users' files."""
    held = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    return not os.geteuid() and bool(held & _CAP_SYS_ADMIN)


def _uses_dev(command: Command) -> bool:
    """Whether a folder of the session lies in /dev/shm, which then cannot be a command's own."""
    return any(within(str(path), ["/dev"]) for path in (command.cwd, *command.limits.writable))


def _own_mounts(command: Command, shared: SharedSandbox, machine_tmp: MachineTmp) -> Mounts:
    limits, writable = command.limits, command.writable
    temp = limits.temp if limits.private_tmp else None
    entries: list[str] = []
    if temp:
        shared.tmp = shared.tmp or PrivateTmp(temp, machine_tmp)
        paths = (command.cwd, *limits.writable, *limits.readable, *limits.homes, *limits.watched)
        entries = shared.tmp.visible_entries(paths, (*command.argv, *command.env.values()))
    fixed = (path for path in outermost(limits.read_only) if within(path, writable))
    return Mounts(
        shared_memory=command.quota.memory // 4 if command.quota and not _uses_dev(command) else 0,
        tmp=temp or "",
        tmp_entries=entries,
        read_only=[*filter(is_real, fixed), *filter(os.path.isfile, command.dotfiles)],
        hidden=command.hidden(homes=False),
    )


def _mounts(command: Command) -> Iterator[str]:
    writable = command.writable
    homes, entries = command.empty_homes, command.home_entries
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
    dotfiles = [path for path in command.dotfiles if within(path, writable)]
    opened = [path for path in writable if within(path, dotfiles)]
    pinned = writable_ancestors([*fixed, *hidden], writable)  # a mount cannot be renamed
    for path in sorted({*writable, *pinned, *dotfiles} - {"/"}):
        if path in writable:
            yield from ("--bind", path, path)
        elif within(path, opened) or not within(path, dotfiles):
            yield from ("--bind-try", path, path)
        elif path in dotfiles and path not in hidden:
            yield from ("--ro-bind-try", path, path)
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

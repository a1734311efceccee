"""Starts a child in a sandbox's namespaces. It runs in the child's keeper, and only on Linux.

The Host holds the namespaces by their descriptors, so no process has to stay in them. A child joins
them, and gets a pid namespace and a copy of the mounts for itself. A fork of the keeper is its
*init*, which finishes those mounts and keeps their protections in place while the tree runs. The
keeper itself joins only the user namespace, and so still sees the machine's files and network.
"""

# pathlib would slow the start of the fork server and enlarge every fork.
# ruff: noqa: PTH102, PTH116, PTH123
import ctypes
import errno
import fcntl
import os
import signal
import stat

TYPE_CHECKING = False
if TYPE_CHECKING or __package__:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from . import _confine
else:
    import _confine

_MOUNT_POINT = 0o1700  # see `is_mount_point`
_CLONE_FS, _CLONE_NEWNS, _CLONE_NEWPID = 0x200, 0x20000, 0x20000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC = 1, 2, 4, 8  # the same for mount and statvfs
_REMOUNT, _BIND, _RECURSIVE = 0x20, 0x1000, 0x4000
_ITSELF = os.O_NOFOLLOW | getattr(os, "O_PATH", 0)
_KERNEL_CONTROLS = (b"/proc/sys", b"/proc/sysrq-trigger", b"/proc/irq", b"/proc/bus")
_CHECK_INTERVAL = 0.05
_DESCRIPTORS_END = 256  # above any that a keeper has
_STEPS, _STARTED = (b"confine", b"cwd", b"exec"), -1

_libc = ctypes.CDLL(None, use_errno=True)


def join(*namespaces: int) -> None:
    """Move this thread into namespaces. A user namespace takes only a process with one thread."""
    _confine.checked(_libc.unshare(_CLONE_FS))
    for namespace in namespaces:
        _confine.checked(_libc.setns(namespace, 0))


def fork_init(spawn: "Callable[[], int]", mounts: "dict[str, Any]") -> tuple[int, int]:
    """Fork an init that calls `spawn`. `mounts` has the fields of `Mounts`.

    Return its pid, and a pipe for `await_start` and then `read_report`.
    """
    _confine.checked(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID))
    reports, writer = os.pipe()
    keeper = os.getpid()
    if not (init := os.fork()):
        _be_init(spawn, mounts, writer, keeper)
    os.close(writer)
    return init, reports


def fork_program(become: "Callable[[], NoReturn]") -> tuple[int, int]:
    """Fork a child that needs no init. Return its pid, and a pipe for `await_program`."""
    reports, writer = os.pipe()
    if not (child := os.fork()):
        try:
            writer = fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTORS_END)
            become()
        except _confine.StartFailed as failure:
            for number in (_STEPS.index(failure.args[0]), failure.args[1]):
                os.write(writer, number.to_bytes(4, "big"))
        finally:
            os._exit(1)
    os.close(writer)
    return child, reports


def await_program(reports: int) -> None:
    """Wait until the child runs its program, which closes the pipe. Else raise `StartFailed`."""
    if (step := read_report(reports)) is not None:
        raise _confine.StartFailed(_STEPS[step], read_report(reports))


def await_start(reports: int) -> None:
    """Wait until the init has started the child. Raise `StartFailed` if it could not."""
    if (step := read_report(reports)) != _STARTED:
        raise _confine.StartFailed(_STEPS[step or 0], read_report(reports) or errno.ESRCH)


def read_report(reports: int) -> int | None:
    """Return the init's next number, at last the child's exit code, or None if it has ended."""
    data = os.read(reports, 4)
    return int.from_bytes(data, "big", signed=True) if data else None


def _be_init(
    spawn: "Callable[[], int]", mounts: "dict[str, Any]", reports: int, keeper: int
) -> "NoReturn":
    def report(number: int) -> None:
        os.write(reports, number.to_bytes(4, "big", signed=True))

    try:
        signal.set_wakeup_fd(-1)
        try:
            _mount_own(mounts, keeper)
            _protect(mounts["read_only"], mounts["hidden"])
            _confine.limit_capabilities_of_children()
            child = spawn()
        except (OSError, _confine.StartFailed) as error:
            step, number = (b"confine", error.errno) if isinstance(error, OSError) else error.args
            report(_STEPS.index(step))
            report(number or errno.EINVAL)
            raise
        report(_STARTED)
        os.closerange(0, reports)  # or the child's pipes would stay open
        os.closerange(reports + 1, _DESCRIPTORS_END)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        while True:  # until there is no child, or a protection fails; the tree ends with its init
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == child:
                report(os.waitstatus_to_exitcode(status))
            elif not pid and not signal.sigtimedwait([signal.SIGCHLD], _CHECK_INTERVAL):
                _protect(mounts["read_only"], mounts["hidden"])
    except ChildProcessError:
        os._exit(0)
    finally:
        os._exit(1)


def _mount_own(mounts: "dict[str, Any]", keeper: int) -> None:
    """Mount what each command has for itself: /proc, /dev/shm, and its view of /tmp."""
    _mount(b"proc", b"/proc", b"proc", _NO_SETUID | _NO_DEVICES | _NO_EXEC)
    try:  # commands share /tmp, where programs name files after their pid
        with open("/proc/sys/kernel/ns_last_pid", "wb", buffering=0) as last_pid:
            last_pid.write(b"%d" % keeper)
    except OSError:
        pass  # not every kernel has it
    if not os.geteuid():  # root may write these without any capability
        for path in _KERNEL_CONTROLS:
            if os.access(path, os.W_OK):
                _cover(path, path)
    if size := mounts["shared_memory"]:
        _mount(b"tmpfs", b"/dev/shm", b"tmpfs", _NO_SETUID | _NO_DEVICES, b"size=%d" % size)
    if mounts["tmp"]:
        _mount_tmp(mounts["tmp"], mounts["tmp_entries"])


def _mount_tmp(folder: bytes, entries: list[bytes]) -> None:
    """Put `folder` at /tmp, and in it the given entries of the old /tmp, with their protections."""
    old = os.open(b"/tmp", _ITSELF)
    _mount(folder, b"/tmp", None, _BIND | _RECURSIVE)
    for name in entries:
        path = b"/tmp/" + name
        try:
            source = os.open(name, _ITSELF, dir_fd=old)
        except OSError:
            continue  # it has gone since
        try:
            if not os.access(path, os.F_OK, follow_symlinks=False):
                if stat.S_ISDIR(os.fstat(source).st_mode):
                    os.mkdir(path, _MOUNT_POINT)
                else:
                    os.mknod(path, _MOUNT_POINT)
            _bind(b"/proc/self/fd/%d" % source, path)
        except OSError:
            pass  # a command has made something else of that name, or the folder is full
        finally:
            os.close(source)


def _protect(read_only: list[bytes], hidden: list[bytes]) -> None:
    """Cover each path that is not covered: the kernel drops a mount if its target is replaced."""
    for path in (*read_only, *hidden):
        try:
            status = os.lstat(path)
            covered = os.statvfs(path).f_flag & _READ_ONLY
        except OSError:
            continue
        try:
            if stat.S_ISLNK(status.st_mode):
                continue
            if path not in hidden:
                if not covered:
                    _cover(path, path)
            elif not stat.S_ISDIR(status.st_mode):
                if not stat.S_ISCHR(status.st_mode):
                    _cover(b"/dev/null", path, _NO_DEVICES)
            elif not covered or status.st_dev == os.stat(path + b"/..").st_dev:
                _mount(b"tmpfs", path, b"tmpfs", _READ_ONLY)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINVAL):  # else it was replaced once more
                raise


def _cover(source: bytes, path: bytes, flags: int = 0) -> None:
    """Mount `source` at `path`, read-only."""
    _bind(source, path)
    inherited = os.statvfs(path).f_flag & (_NO_SETUID | _NO_DEVICES | _NO_EXEC)
    _mount(None, path, None, _REMOUNT | _BIND | _READ_ONLY | inherited | flags)


def _bind(source: bytes, path: bytes) -> None:
    target = os.open(path, _ITSELF)  # a command could make it a link at any moment
    try:
        _mount(source, b"/proc/self/fd/%d" % target, None, _BIND | _RECURSIVE)
    finally:
        os.close(target)


def _mount(
    source: bytes | None, target: bytes, kind: bytes | None, flags: int, data: bytes | None = None
) -> None:
    _confine.checked(_libc.mount(source, target, kind, ctypes.c_ulong(flags), data))

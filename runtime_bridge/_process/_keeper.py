"""The fork server through which every child process starts. It runs as `python -I -S`.

For each child it forks a keeper, which is a subreaper: whatever the child spawns stays the
keeper's descendant, also after `setsid` or a double fork. When the Host asks, or dies, the keeper
kills and reaps until it has no children. The server is a subreaper too, in case a keeper is killed.

The Host sends the server START with a channel to the keeper. On the channel it sends START with
the child's descriptors and a request, and later TERMINATE or KILL. The keeper answers in lines:
`failed STEP ERRNO`, or `started PID KEEPER` and `exited CODE LEFT`. It exits once all are gone.
"""

# pathlib and contextlib would slow the start and enlarge every fork.
# ruff: noqa: PTH110, PTH120, PTH123, PTH208, SIM105
import fcntl
import marshal
import os
import select
import signal
import socket
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import _broker, _confine
else:  # as plain modules: their package would bring the whole kernel with it
    sys.path.append(os.path.dirname(__file__))
    import _broker
    import _confine

START, TERMINATE, KILL = b"S", b"T", b"K"
MAX_DESCRIPTORS = 64

_LINUX = sys.platform == "linux"
_MAYBE_IGNORED = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP


def serve(control: socket.socket, host_pid: int) -> None:
    """Fork a keeper for each START until the Host stops or dies, then kill all descendants."""
    # After a plain fork in the Host, its sockets stay open when it dies; a pidfd still works.
    try:
        host = [_broker.open_pidfd(host_pid)] if _LINUX else []
    except OSError:  # before Linux 5.3
        host = []
    child_ended = _become_reaper()
    keepers: set[int] = set()
    while os.getppid() == host_pid:
        ready = select.select([control.fileno(), child_ended, *host], [], [])[0]
        if child_ended in ready:
            os.read(child_ended, 4096)
            ended = _reap()[0]
            orphans_possible = any(pid not in keepers or code for pid, code in ended.items())
            keepers.difference_update(ended)
            if orphans_possible:
                _signal(_descendants(os.getpid(), excluding=keepers), signal.SIGKILL)
        if control.fileno() in ready:
            order, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if order != START:
                break
            with socket.socket(fileno=descriptors[0]) as channel:
                keepers.add(_fork_keeper(control, channel, host))
    if _LINUX:  # elsewhere only a keeper knows its tree, so it must be left to kill it
        _kill_all(child_ended, None)


def _fork_keeper(control: socket.socket, channel: socket.socket, host: list[int]) -> int:
    try:
        pid = os.fork()
    except OSError:
        return -1  # the Host sees the channel close
    if pid == 0:
        try:
            control.close()
            _keep(channel, host)
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def _keep(channel: socket.socket, host: list[int]) -> None:
    """The keeper's life: read the request, start the child, and supervise its tree."""
    os.setsid()
    child_ended = _become_reaper()
    channel.set_inheritable(False)
    if select.select([channel.fileno(), *host], [], [])[0] != [channel.fileno()]:
        return
    order, descriptors, _, _ = socket.recv_fds(channel, 1, MAX_DESCRIPTORS)
    if order != START:
        return
    size = int.from_bytes(channel.recv(4, socket.MSG_WAITALL), "big")
    request = marshal.loads(channel.recv(size, socket.MSG_WAITALL))
    try:
        child = _start(descriptors, request)
    except _Failed as failure:
        channel.sendall(b"failed %s %d\n" % failure.args)
    else:
        _supervise(channel, child, child_ended, host)


def _supervise(channel: socket.socket, child: int, child_ended: int, host: list[int]) -> None:
    """Supervise a child's tree, and return once all of it has exited."""
    try:
        channel.sendall(b"started %d %d\n" % (child, os.getpid()))
        while True:
            ready = select.select([channel.fileno(), child_ended, *host], [], [])[0]
            if child_ended in ready:
                os.read(child_ended, 4096)
                ended, more = _reap()
                if child in ended:
                    left = sum(map(_is_running, _descendants(os.getpid()))) if more else 0
                    channel.sendall(b"exited %d %d\n" % (ended[child], left))
                if not more:
                    return
            elif channel.fileno() in ready and channel.recv(1) == TERMINATE:
                tree = _descendants(os.getpid()) if _LINUX else [-child]
                _signal(tree, signal.SIGTERM)
                _signal(tree, signal.SIGCONT)  # a stopped process would not act on SIGTERM
            else:
                return
    finally:
        if (code := _kill_all(child_ended, child)) is not None:
            channel.sendall(b"exited %d 0\n" % code)


class _Failed(Exception):
    """A child could not be started. The arguments are the step that failed and an errno."""


def _start(descriptors: list[int], request: "dict[str, Any]") -> int:
    """Start a child with `posix_spawn`, which takes half the time of another fork."""
    # Move all out of the way first: a source may have the number of another's target.
    sources = [fcntl.fcntl(given, fcntl.F_DUPFD_CLOEXEC, MAX_DESCRIPTORS) for given in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    argv, env, seccomp, reach = (request[key] for key in ("argv", "env", "seccomp", "reach"))
    ruleset = sources[-1] if request["landlock"] else None
    copies = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(sources) if fd != ruleset]
    os.putenv(b"PATH", env.get(b"PATH", os.defpath))
    step = b"cwd"

    def spawn() -> int:
        nonlocal step
        step = b"exec"
        return os.posix_spawnp(
            argv[0], argv, env, file_actions=copies, setpgroup=0, setsigdef=_MAYBE_IGNORED
        )

    try:
        os.chdir(request["cwd"])
        if ruleset is None and not seccomp:
            return spawn()
        step = b"confine"
        child, listener = _confine.confined(spawn, ruleset, seccomp, brokered=bool(reach))
    except OSError as error:
        raise _Failed(step, error.errno or 0) from None
    finally:
        os.chdir("/")
        for descriptor in sources:
            os.close(descriptor)
    if reach:
        _broker.Broker(listener, *reach)
    return child


def _become_reaper() -> int:
    """Adopt orphans from now on. Returns a descriptor that is readable after a child has ended."""
    if _LINUX:
        _confine.adopt_orphans()
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # `pkill python` must not leave a tree unsupervised, so SIGTERM is ignored.
    signal.signal(signal.SIGTERM, lambda *_: None)
    return readable


def _reap() -> tuple[dict[int, int], bool]:
    """Return the exit codes of the children that have ended, and whether any others remain."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        ended[pid] = os.waitstatus_to_exitcode(status)


def _kill_all(child_ended: int, child: int | None) -> int | None:
    """Kill and reap every descendant. Returns the exit code of `child`, if it was among them."""
    if child and not _LINUX:
        _signal([-child], signal.SIGKILL)
    code = None
    while True:
        ended, more = _reap()
        code = ended.get(child or 0, code)
        if not more:
            return code
        _signal(_descendants(os.getpid()), signal.SIGKILL)
        if select.select([child_ended], [], [], 0.05)[0]:
            os.read(child_ended, 4096)


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            pass


def _descendants(root: int, excluding: "set[int] | None" = None) -> list[int]:
    if not _LINUX:
        return []
    by_parent = None if os.path.exists("/proc/thread-self/children") else _all_by_parent()
    found = [root]
    for pid in found:
        children = _children(pid) if by_parent is None else by_parent.get(pid, [])
        found += [child for child in children if child not in (excluding or ())]
    return found[1:]


def _is_running(pid: int) -> bool:
    """Return whether a process is alive, and is not the idle init that bubblewrap leaves."""
    status = dict(line.partition(b":")[::2] for line in _read(f"/proc/{pid}/status").splitlines())
    ids = status.get(b"NSpid", b"").split()
    return b"Z" not in status.get(b"State", b"Z") and ids[-1:] != [b"1"]


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (_read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listed in lists for child in listed.split()]


def _all_by_parent() -> dict[int, list[int]]:
    """Map each pid to its children by reading all of /proc, for kernels without `children`."""
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if fields := _read(f"/proc/{pid}/stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(pid))
    return children


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    control_socket = socket.socket(fileno=int(sys.argv[1]))
    control_socket.set_inheritable(False)
    serve(control_socket, int(sys.argv[2]))

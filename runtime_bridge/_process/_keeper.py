"""The fork server through which every child process starts. It runs as `python -I -S`.

For each child it forks a keeper, which is a subreaper: whatever the child spawns stays the
keeper's descendant, also after `setsid` or a double fork. When the Host asks, or dies, the keeper
kills and reaps until it has no children. The server is a subreaper too, in case a keeper is killed.

The Host sends the server START with a channel to the keeper. On the channel it sends START with
the child's descriptors and a request, and later TERMINATE or KILL. The keeper answers in lines:
`failed STEP ERRNO`, or `started PID KEEPER` and `exited CODE LEFT`. Meanwhile it may send
`port INNER OUTER` and `exceeded LIMIT`. It exits once the whole tree is gone.
"""

# pathlib and contextlib would slow the start and enlarge every fork.
# ruff: noqa: PTH110, PTH120, PTH123, PTH208, SIM105
import _thread
import fcntl
import marshal
import os
import select
import signal
import socket
import sys
import termios

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    Start = Callable[[socket.socket, list[int], dict[str, Any]], tuple[int, list[int]]]

if TYPE_CHECKING or __package__:  # the template of workers imports this module
    from . import _broker, _confine, _exec_calls, _namespaces, _ports, _quota
else:  # as plain modules: their package would bring the whole kernel with it
    sys.path.append(os.path.dirname(__file__))
    import _broker
    import _confine
    import _exec_calls
    import _namespaces
    import _ports
    import _quota

START, TERMINATE, KILL = b"S", b"T", b"K"
MAX_DESCRIPTORS = 64

_LINUX = sys.platform == "linux"
_MAYBE_IGNORED = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP


def serve(control: socket.socket, host_pid: int, start: "Start") -> None:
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
                keepers.add(_fork_keeper(control, channel, host, start))
    if _LINUX:  # elsewhere only a keeper knows its tree, so it must be left to kill it
        _kill_all(child_ended, None)


def _fork_keeper(
    control: socket.socket, channel: socket.socket, host: list[int], start: "Start"
) -> int:
    try:
        pid = os.fork()
    except OSError:
        return -1  # the Host sees the channel close
    if pid == 0:
        try:
            control.close()
            _keep(channel, host, start)
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def _keep(channel: socket.socket, host: list[int], start: "Start") -> None:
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
        child, reports = start(channel, descriptors, request)
    except _confine.StartFailed as failure:
        channel.sendall(b"failed %s %d\n" % failure.args)
        _kill_all(child_ended, None)
    else:
        meter = request["quota"] and _quota.QuotaMeter(**request["quota"])
        _supervise(channel, child, reports, meter, child_ended, host)
    if not (request["reach"] and request["reach"]["publish"]):  # else its ports must close first
        channel.shutdown(socket.SHUT_WR)  # the Host need not wait while this process is torn down


def _supervise(
    channel: socket.socket,
    child: int,
    reports: list[int],
    meter: "_quota.QuotaMeter | None",
    child_ended: int,
    host: list[int],
) -> None:
    """Supervise a child's tree, and return once all of it has exited.

    If the child is an init, `reports` has its pipe. The Host heeds only the first exit code.
    """

    def exited(code: int) -> None:
        left = sum(map(_is_running, _descendants(os.getpid())))
        channel.sendall(b"exited %d %d\n" % (code, left))

    try:
        channel.sendall(b"started %d %d\n" % (child, os.getpid()))
        while True:
            watched = [channel.fileno(), child_ended, *reports, *host]
            ready = select.select(watched, [], [], _quota.INTERVAL if meter else None)[0]
            if meter and meter.is_due() and (limit := meter.exceeded(_descendants(os.getpid()))):
                channel.sendall(b"exceeded %s\n" % limit)
                return
            if reports and reports[0] in ready:
                if (code := _namespaces.read_report(reports.pop())) is not None:
                    exited(code)
            elif child_ended in ready:
                os.read(child_ended, 4096)
                ended, more = _reap()
                if child in ended:
                    reported = _namespaces.read_report(reports.pop()) if reports else None
                    exited(ended[child] if reported is None else reported)
                if not more:
                    return
            elif channel.fileno() in ready and channel.recv(1) == TERMINATE:
                tree = _descendants(os.getpid()) if _LINUX else [-child]
                _signal(tree, signal.SIGTERM)
                _signal(tree, signal.SIGCONT)  # a stopped process would not act on SIGTERM
            elif ready:
                return
    finally:
        if (code := _kill_all(child_ended, child)) is not None:
            channel.sendall(b"exited %d 0\n" % code)


def _start(
    channel: socket.socket, descriptors: list[int], request: "dict[str, Any]"
) -> tuple[int, list[int]]:
    """Start the child, confined if the request says so. Return its pid, and an init's pipe."""
    # Move all out of the way first: a source may have the number of another's target.
    sources = [fcntl.fcntl(given, fcntl.F_DUPFD_CLOEXEC, MAX_DESCRIPTORS) for given in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    own = {name: sources.pop() for name in reversed(request["own_descriptors"])}
    os.umask(os.umask(0o077) | request["umask"])
    try:
        if not (own or request["seccomp"]):
            return _spawn(sources, request), []
        return _start_confined(channel, sources, own, request)
    except OSError as error:
        raise _confine.StartFailed(b"confine", error.errno or 0) from None
    finally:
        os.chdir("/")
        for descriptor in sources:
            os.close(descriptor)


def _start_confined(
    channel: socket.socket, sources: list[int], own: dict[str, int], request: "dict[str, Any]"
) -> tuple[int, list[int]]:
    reach, mounts = request["reach"], request["mounts"]
    exec_calls = _exec_calls.ExecCalls(own["judge"]) if "judge" in own else None
    seccomp = _exec_calls.intercepted_in(request["seccomp"]) if exec_calls else request["seccomp"]

    def restrict_and_spawn() -> tuple[int, int, list[int]]:
        if joined := [own[kind] for kind in ("net", "ipc", "mnt") if kind in own]:
            _namespaces.join(*joined)
        brokered = bool(reach or exec_calls)
        listener = _confine.restrict(own.get("ruleset"), seccomp, brokered=brokered)
        if mounts:
            child, reports = _namespaces.fork_init(lambda: _spawn(sources, request), mounts)
        elif exec_calls:  # `posix_spawn` would hold the GIL while its own `execve` waits for us
            child, reports = _namespaces.fork_program(lambda: _become(sources, request))
        else:
            return listener, _spawn(sources, request), []
        return listener, child, [reports]

    if request["quota"]:
        _quota.prefer_as_victim()
    if "user" in own:
        _namespaces.join(own["user"])
    listener, child, reports = _confine.in_own_thread(restrict_and_spawn)
    broker = None
    if reach:
        publisher = _ports.Publisher(channel, own.get("net"), reach["reserved_ports"])
        reach["servers"], tmp = own.get("servers"), mounts["tmp"] if mounts else b""
        broker = _broker.Broker(reach, tmp, publisher if reach["publish"] else None)
    if broker or exec_calls:
        _thread.start_new_thread(_broker.serve, (listener, broker, exec_calls))
    if mounts:
        _namespaces.await_start(reports[0])
    elif reports:
        _namespaces.await_program(reports.pop())
    return child, reports


def _spawn(sources: list[int], request: "dict[str, Any]") -> int:
    """Start the program with `posix_spawn`, which takes half the time of another fork."""
    argv, env = request["argv"], request["env"]
    copies = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(sources)]
    os.putenv(b"PATH", env.get(b"PATH", os.defpath))
    step = b"cwd"
    try:
        os.chdir(request["cwd"])
        step = b"exec"
        if request["terminal"]:
            if os.getsid(0) != os.getpid():
                os.setsid()
            fcntl.ioctl(sources[0], termios.TIOCSCTTY, 0)
        child = os.posix_spawnp(
            argv[0], argv, env, file_actions=copies, setpgroup=0, setsigdef=_MAYBE_IGNORED
        )
    except OSError as error:
        raise _confine.StartFailed(step, error.errno or 0) from None
    if request["terminal"]:
        try:
            os.tcsetpgrp(sources[0], child)
        except OSError:
            pass  # it has ended already, or taken the terminal itself
        _signal([-child], signal.SIGCONT)  # it was stopped if it used the terminal before that
    return child


def _become(sources: list[int], request: "dict[str, Any]") -> "NoReturn":
    """Turn this fork into the program, as `_spawn` would start it, but with no terminal."""
    step = b"cwd"
    try:
        os.chdir(request["cwd"])
        step = b"exec"
        os.setpgid(0, 0)
        for target, source in enumerate(sources):
            os.dup2(source, target)
        for number in _MAYBE_IGNORED:
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        raise _confine.StartFailed(step, error.errno or 0) from None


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
    signal.signal(signal.SIGHUP, lambda *_: None)  # from the child's terminal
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
    """Return whether a process is alive, and is not the init of a sandbox."""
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
    serve(control_socket, int(sys.argv[2]), _start)

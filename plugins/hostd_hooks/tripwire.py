"""A program that runs a command, and kills it before it uses a path that an agent can write.

No command line shows what a script goes on to run. So the kernel holds each system call that takes
a path (seccomp_unotify(2)) until this process has followed that path, link by link. That would not
confine hostile code, which could change the path meanwhile. It need not: until the first such path,
only the user's own code has run.

It also notes the command's first effect, such as a write or a connection. A command that has had
none can be started elsewhere as if it had never run.

Descriptor 3 is a file with the job as JSON. It is emptied if the command runs. If the command is
stopped, it gets the reason and that effect. This file imports nothing of hostd, to start quickly.
"""
# ruff: noqa: PTH115, PTH118, PTH123 (pathlib is slow to import)

import ctypes
import errno
import fcntl
import json
import os
import re
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

_JOB = 3
_LINGER = 1.0  # for what a script has left running in the background
_MAX_LINKS = 40
_AT_FDCWD = -100

_Paths = tuple[tuple[int | None, int], ...]
"""For each path of a call: the positions of its folder's descriptor, if any, and of its name."""
_PLAIN: _Paths = ((None, 0),)
_AT: _Paths = ((0, 1),)
_NONE: _Paths = ()
_NEW_VIEW = None  # after such a call, a path no longer means what it means here
_CALLS: dict[str, tuple[int | None, int | None, _Paths | None]] = {  # on x86-64 and on arm64
    "open": (2, None, _PLAIN),
    "creat": (85, None, _PLAIN),
    "openat": (257, 56, _AT),
    "openat2": (437, 437, _AT),
    "execve": (59, 221, _PLAIN),
    "execveat": (322, 281, _AT),
    "chdir": (80, 49, _PLAIN),
    "truncate": (76, 45, _PLAIN),
    "mkdir": (83, None, _PLAIN),
    "mkdirat": (258, 34, _AT),
    "unlink": (87, None, _PLAIN),
    "unlinkat": (263, 35, _AT),
    "rmdir": (84, None, _PLAIN),
    "chmod": (90, None, _PLAIN),
    "fchmodat": (268, 53, _AT),
    "symlink": (88, None, ((None, 1),)),
    "symlinkat": (266, 36, ((1, 2),)),
    "rename": (82, None, ((None, 0), (None, 1))),
    "renameat": (264, 38, ((0, 1), (2, 3))),
    "renameat2": (316, 276, ((0, 1), (2, 3))),
    "link": (86, None, ((None, 0), (None, 1))),
    "linkat": (265, 37, ((0, 1), (2, 3))),
    "socket": (41, 198, _NONE),
    "connect": (42, 203, _NONE),
    "kill": (62, 129, _NONE),
    "mount": (165, 40, _NEW_VIEW),
    "move_mount": (429, 429, _NEW_VIEW),
    "chroot": (161, 51, _NEW_VIEW),
    "setns": (308, 268, _NEW_VIEW),
    "open_by_handle_at": (304, 265, _NEW_VIEW),
}
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
"""Each one's column in `_CALLS`, its audit architecture, and its number for seccomp(2)."""
_IO_URING_SETUP, _X32 = 425, 1 << 30

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NO_FILE = re.compile(r"/dev/(null|tty)$|/proc/")  # the latter for /dev/stderr
_CACHE = re.compile(r"/(__pycache__|\.cache/[^/]+|go/telemetry|hsperfdata_\w+)/")
_NAME_SERVICE = re.compile(r"(/var)?/run/(nscd|systemd/userdb)/|/var/lib/sss/")

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_MODE_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_RECEIVE, _SEND, _IS_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")


class Tripwire:
    """Watches one command for paths below `folders`, other than those below `exceptions`."""

    def __init__(self, folders: list[str], exceptions: list[str], temp: str) -> None:
        column, self._architecture, self._seccomp = _MACHINES[os.uname().machine]
        self._calls = {row[:2][column]: (name, row[2]) for name, row in _CALLS.items()}
        self._folders = tuple(f"{each.rstrip('/')}/" for each in folders)
        self._exceptions = tuple(f"{each}/" for each in exceptions)
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._temp = f"{os.path.realpath(temp)}/"
        self._temp_files: set[str] = set()
        self._effect: str | None = None

    def run(self, argv: list[str], env: dict[str, str]) -> int:
        """Return the command's exit code."""
        self._call("prctl", _PR_SET_CHILD_SUBREAPER, 1)  # Yama lets only an ancestor read memory
        ours, theirs = socket.socketpair()
        if not (child := os.fork()):
            self._become(argv, env, theirs)
        theirs.close()
        if not (listeners := socket.recv_fds(ours, 1, 1)[1]):
            return 1
        os.ftruncate(_JOB, 0)
        ended = os.pidfd_open(child)
        code, deadline = 1, None
        while deadline is None or (time.monotonic() < deadline and _has_children()):
            watched, pause = (listeners, 0.01) if deadline else ([*listeners, ended], None)
            ready = select.select(watched, [], [], pause)[0]
            if ended in ready:
                code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                deadline = time.monotonic() + _LINGER
            elif ready and (reason := self._answer(listeners[0])):
                os.pwrite(_JOB, json.dumps([reason, self._effect]).encode(), 0)
                with suppress(ProcessLookupError):
                    os.killpg(child, signal.SIGKILL)  # any other process can open nothing more
                return 1
        return code if code >= 0 else 128 - code

    def _become(self, argv: list[str], env: dict[str, str], parent: socket.socket) -> NoReturn:
        try:
            os.close(_JOB)
            os.setpgid(0, 0)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
                signal.signal(number, signal.SIG_DFL)
            os.get_exec_path(env)  # it imports a module, which must not be taken for the command
            socket.send_fds(parent, [b"."], [self._install_filter()])
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
        finally:
            os._exit(127)

    def _install_filter(self) -> int:
        steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, self._architecture), (_RETURN, 0, 0, _NOTIFY)]
        steps += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), (_RETURN, 0, 0, _NOTIFY)]
        actions = {number: _NOTIFY for number in self._calls if number}
        for number, action in (actions | {_IO_URING_SETUP: _ERRNO | errno.ENOSYS}).items():
            steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, action)]
        steps.append((_RETURN, 0, 0, _ALLOW))
        code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in steps))
        program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
        self._call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
        address = ctypes.addressof(program)
        return self._call("syscall", self._seccomp, _SET_MODE_FILTER, _NEW_LISTENER, address)

    def _call(self, function: str, *arguments: int) -> int:
        words = map(ctypes.c_long, (*arguments, 0, 0, 0))
        if (result := int(getattr(self._libc, function)(*words))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def _answer(self, listener: int) -> str | None:
        """Let one call go on, or return why it must not."""
        with suppress(FileNotFoundError, InterruptedError):  # a signal has ended the call
            if not _is_readable(listener):
                return None
            fcntl.ioctl(listener, _RECEIVE, received := bytearray(_NOTIFICATION.size))
            key, pid, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(received)
            known = architecture == self._architecture and self._calls.get(number)
            if reason := self._objection(pid, *(known or ("foreign", _NEW_VIEW)), arguments):
                fcntl.ioctl(listener, _IS_WAITING, struct.pack("=Q", key))
                os.kill(pid, signal.SIGKILL)
                return reason
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(key, 0, 0, _CONTINUE))
        return None

    def _objection(
        self, pid: int, call: str, paths: _Paths | None, arguments: list[int]
    ) -> str | None:
        if paths is None:
            return f"its {call} call cannot be checked"
        step = ""
        try:
            for folder, name in paths:
                descriptor = _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
                base = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
                path = os.path.join(f"/proc/{pid}/{base}", _text_at(pid, arguments[name]))
                for step in (_programs if call.startswith("exec") else steps)(path, pid):
                    excepted = f"{step}/".startswith(self._exceptions)
                    if step.startswith(self._folders) and not excepted:
                        return f"it uses {step}"
            self._effect = self._effect or self._effect_of(pid, call, step, arguments)
        except OSError:
            return f"its {call} call cannot be checked"
        return None

    def _effect_of(self, pid: int, call: str, path: str, arguments: list[int]) -> str | None:
        """What a call does that someone could notice. `path` is the last one that it names."""
        match call:
            case "execve" | "execveat" | "chdir" | "mkdir" | "mkdirat":
                return None
            case "socket":  # only a stream needs `connect` to send
                is_stream = arguments[1] & 0xF == socket.SOCK_STREAM
                return None if is_stream or arguments[0] == socket.AF_NETLINK else "used a socket"
            case "connect":
                address = _text_at(pid, arguments[1] + 2)  # after its family
                return None if _NAME_SERVICE.match(address) else "made a connection"
            case "kill":
                return "sent a signal" if arguments[1] else None
            case "open" | "openat" | "openat2":
                flags = arguments[1 if call == "open" else 2]
                if call == "openat2":
                    flags = int.from_bytes(_bytes_at(pid, flags)[:4], sys.byteorder)
                if not flags & _WRITES or _NO_FILE.match(path):
                    return None
                if flags & os.O_EXCL and path.startswith(self._temp):
                    self._temp_files.add(path)
                elif flags & os.O_APPEND and path not in self._temp_files:
                    return f"changed {path}"  # a log, even among caches
        return None if path in self._temp_files or _CACHE.search(path) else f"changed {path}"


def steps(path: str, pid: int | str = "self") -> Iterator[str]:
    """Yield each path that the kernel passes as `pid` opens `path`, before looking at it."""
    here, links, names = "", 0, path.split("/")[::-1]
    while names and links <= _MAX_LINKS:
        if (name := names.pop()) == "..":
            here = here.rpartition("/")[0]
        elif name not in ("", "."):
            own = here == "/proc" and name in ("self", "thread-self")
            yield (step := f"{here}/{pid if own else name}")
            try:
                target = os.readlink(step)
            except OSError:
                here = step
            else:
                here = "" if target.startswith("/") else here
                names += target.split("/")[::-1]
                links += 1


def _programs(path: str, pid: int) -> Iterator[str]:
    """As `steps`, and on through `#!` lines, which the kernel follows without a system call."""
    for _ in range(_MAX_LINKS):
        for path in steps(path, pid):  # noqa: B020 (the last one is the file)
            yield path
        start = b""
        if os.path.isfile(path):  # noqa: PTH113
            with suppress(OSError), open(path, "rb") as file:
                start = file.readline(256)
        if not (start.startswith(b"#!") and (words := start[2:].split())):
            return
        path = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(words[0]))


def _bytes_at(pid: int, address: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), 4096, address)


def _text_at(pid: int, address: int) -> str:
    return os.fsdecode(_bytes_at(pid, address).partition(b"\0")[0])


def _is_readable(listener: int) -> bool:
    """`select` also reports a listener whose processes have all gone, where reading may block."""
    (poll := select.poll()).register(listener, select.POLLIN)
    return any(events & select.POLLIN for _, events in poll.poll(0))


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _main() -> int:
    job: dict[str, Any] = json.loads(os.pread(_JOB, os.fstat(_JOB).st_size, 0))
    temp = job["env"].get("TMPDIR") or "/tmp"
    return Tripwire(job["folders"], job["exceptions"], temp).run(job["argv"], job["env"])


if __name__ == "__main__":
    sys.exit(_main())

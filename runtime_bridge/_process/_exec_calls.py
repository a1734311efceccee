"""Asks the Host about each program that a tree starts. It runs in the tree's keeper, on Linux.

Only the kernel can make an `execve`, so an allowed call goes on, and reads its arguments once more.
A program that changes them meanwhile gets past, as does one that runs a renamed copy.

For each call the keeper sends the Host a new socket, and on it the size and the marshalled fields
of an `Execution`. The Host answers ALLOW, or DENY and a reason, and closes it.
"""

# pathlib would slow the start of the fork server and enlarge every fork.
# ruff: noqa: PTH115, PTH118, PTH123
import ctypes
import errno
import marshal
import os
import select
import socket
import struct

TYPE_CHECKING = False
if TYPE_CHECKING or __package__:
    from collections.abc import Iterator

    from . import _broker, _confine
else:
    import _broker
    import _confine

ALLOW, DENY = b"A", b"D"

_SYS_EXECVEAT = (322, 281)
_SYS_OPENAT2, _RESOLVE_IN_ROOT, _CURRENT_FOLDER = 437, 0x10, -100
_CALLS = {"x86_64": (0xC000003E, 59, 322), "aarch64": (0xC00000B7, 221, 281)}
_LOAD, _IF_EQUAL, _RETURN, _NOTIFY, _PROCEED = 0x20, 0x15, 0x06, 0x7FC00000, 0x7FFF0000
_MAX_ARGUMENT_BYTES = 6 << 20  # the most that Linux takes
_PAGE, _POINTER = 4096, 8
_CHECK_INTERVAL_MS = 250
_MAX_DENIED = 64
_OWN_LINKS = {b"/proc/self/": b"/proc/%d/", b"/dev/fd/": b"/proc/%d/fd/"}

_libc = ctypes.CDLL(None, use_errno=True)


def intercepted_in(seccomp: bytes) -> bytes:
    """Return a filter that hands over `execve` and `execveat`, and otherwise acts as `seccomp`."""
    architecture, execve, execveat = _CALLS[os.uname().machine]
    code = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 4, architecture),
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 1, 0, execve),
        (_IF_EQUAL, 0, 1, execveat),
        (_RETURN, 0, 0, _NOTIFY),
        *([] if seccomp else [(_RETURN, 0, 0, _PROCEED)]),
    ]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in code) + seccomp


class ExecCalls:
    """Answers one tree's `execve` and `execveat` calls with the Host's verdicts."""

    def __init__(self, host: int) -> None:
        self.numbers = _CALLS[os.uname().machine][1:]
        self._host = socket.socket(fileno=host)
        self._first_process = 0
        self._denied: set[tuple[int, int]] = set()
        """Threads, each with the hash of a command line that was denied to it."""

    def answer(self, call: _broker.SystemCall) -> None:
        """Answer a call. The first process is the caller's own choice, and so is not judged."""
        self._first_process = self._first_process or call.thread
        try:
            outcome = None if call.thread == self._first_process else self._judge(call)
        except Exception as error:
            outcome = getattr(error, "errno", None) or errno.EFAULT
        call.answer(outcome)

    def _judge(self, call: _broker.SystemCall) -> int | None:
        at = call.number in _SYS_EXECVEAT
        with open(f"/proc/{call.thread}/mem", "rb", buffering=0) as file:
            memory = _Memory(file.fileno())
            path = memory.string(call.arguments[at])
            argv = list(memory.strings(call.arguments[at + 1]))
        if (attempt := (call.thread, hash(tuple(argv)))) in self._denied:
            return errno.EPERM  # some shells go on to the next folder on PATH
        folder = cwd = os.readlink(b"/proc/%d/cwd" % call.thread)
        if at and call.descriptor != _CURRENT_FOLDER and not path.startswith(b"/"):
            folder = os.readlink(b"/proc/%d/fd/%d" % (call.thread, call.descriptor))
        path, target = (os.path.join(folder, path), b"") if path else (folder, folder)
        request = marshal.dumps((argv, path, target or _target(call.thread, path), cwd))
        if (reply := self._ask(call, request)) == ALLOW:
            return None
        self._denied = {attempt, *(self._denied if len(self._denied) < _MAX_DENIED else ())}
        _tell(call, reply.removeprefix(DENY))
        return errno.EPERM

    def _ask(self, call: _broker.SystemCall, request: bytes) -> bytes:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self._host, [b"?"], [theirs.fileno()])
            ours.sendall(len(request).to_bytes(4, "big") + request)
            poller = select.poll()
            poller.register(ours, select.POLLIN)
            while not poller.poll(_CHECK_INTERVAL_MS):
                call.ensure_waiting()  # if it was killed, closing withdraws the question
            return b"".join(iter(lambda: ours.recv(_PAGE), b""))


class _Memory:
    """Reads C strings from a process, up to the size that a command line may have."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._left = _MAX_ARGUMENT_BYTES

    def strings(self, address: int) -> "Iterator[bytes]":
        while address and (pointer := struct.unpack("=Q", self._read(address, _POINTER))[0]):
            yield self.string(pointer)
            address += _POINTER

    def string(self, address: int) -> bytes:
        text, end = b"", b""
        while not end:
            start = address + len(text)
            piece, end, _ = self._read(start, _PAGE - start % _PAGE).partition(b"\0")
            text += piece
            self._left -= len(piece) + len(end)
            if self._left < 0:
                raise OSError(errno.E2BIG, "")
        return text

    def _read(self, address: int, size: int) -> bytes:
        try:
            if data := os.pread(self._descriptor, size, address):
                return data
        except OSError:
            pass
        raise OSError(errno.EFAULT, "")


def _target(thread: int, path: bytes) -> bytes:
    """Return where a path leads in a thread's mounts. Raise if a search of PATH found nothing."""
    for prefix, own in _OWN_LINKS.items():
        if path.startswith(prefix):
            return _path_of(os.open(own % thread + path.removeprefix(prefix), os.O_PATH))
    root = os.open(b"/proc/%d/root" % thread, os.O_PATH)
    how = struct.pack("=QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
    try:
        number, folder, size = map(ctypes.c_long, (_SYS_OPENAT2, root, len(how)))
        return _path_of(_confine.checked(_libc.syscall(number, folder, path, how, size)))
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError:  # a link that only the kernel can follow, or a folder that is closed
        return path
    finally:
        os.close(root)


def _path_of(descriptor: int) -> bytes:
    try:
        return os.readlink(b"/proc/self/fd/%d" % descriptor)
    finally:
        os.close(descriptor)


def _tell(call: _broker.SystemCall, reason: bytes) -> None:
    """Write to the caller's stderr, since an errno would not tell the model why."""
    try:
        with open(call.copy_descriptor(2), "wb", buffering=0) as stderr:
            stderr.write(b"hostd: %s\n" % (reason or b"The command could not be checked."))
    except OSError:
        pass

"""Connects sockets for a confined tree. It runs in the tree's keeper, and only on Linux.

A seccomp filter cannot read an address, so it hands each `connect` and `listen` to the broker. The
broker never lets such a call go on, since another thread could change the address after the check.
It takes a copy of the caller's socket, and makes the call itself with the address that it checked.
"""

# pathlib would slow the start of the fork server and enlarge every fork.
# ruff: noqa: PTH115, PTH118, PTH123
import _thread
import ctypes
import errno
import fcntl
import os
import select
import socket
import stat
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._exec_calls import ExecCalls
if TYPE_CHECKING or __package__:
    from typing import Any

    from . import _ports
else:
    import _ports

_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_INODE = struct.Struct("=Q")
_RECEIVE, _RESPOND, _STILL_WAITING, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_REPLACE_FD = 1
_SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 434, 438  # on every architecture
_SYS_CONNECT = (42, 203)
_SYS_LISTEN = (50, 201)  # x86-64 and arm64; neither number is `connect` on the other
_SYS_RENAME, _SYS_RENAMEAT = 82, (264, 38)  # none of them is brokered on the other architecture
_CONTINUE, _MAX_PATH = 1, 4096
_SO_NETNS_COOKIE = 71
_MAX_ADDRESS = 128
_MAPPED = bytes(10) + b"\xff\xff"

_libc = ctypes.CDLL(None, use_errno=True)


def open_pidfd(pid: int) -> int:
    """Open a descriptor that names a process. Some builds of Python lack `os.pidfd_open`."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


class SystemCall:
    """One intercepted system call, whose thread is blocked until it is answered."""

    def __init__(self, listener: int, notification: bytes) -> None:
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        self.descriptor: int = ctypes.c_int(arguments[0]).value
        self.second, self.third = arguments[1:3]
        self.arguments: list[int] = arguments
        self._renamed: int = arguments[self.number in _SYS_RENAMEAT]

    def copy_descriptor(self, number: int) -> int:
        """Return a duplicate of one of the caller's descriptors."""
        process = open_pidfd(int(self._field("status", b"Tgid:")))
        try:
            self.ensure_waiting()
            arguments = map(ctypes.c_long, (_SYS_PIDFD_GETFD, process, number, 0))
            return _checked(_libc.syscall(*arguments))
        finally:
            os.close(process)

    def copy_socket(self) -> socket.socket:
        """Return a duplicate of the socket that the call is about."""
        copy = self.copy_descriptor(self.descriptor)
        try:
            return socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise

    def address(self) -> bytes:
        """Read the call's socket address from the caller's memory."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            self.ensure_waiting()
            size = min(self.third & 0xFFFFFFFF, _MAX_ADDRESS)
            return os.pread(memory.fileno(), size, self.second)

    def renamed_path(self) -> bytes:
        """Read the path that the call renames from the caller's memory."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), _MAX_PATH, self._renamed).partition(b"\0")[0]

    def replace_socket(self, new: socket.socket) -> None:
        """Put `new` in place of the caller's socket, with the same flags."""
        flags = int(self._field(f"fdinfo/{self.descriptor}", b"flags:"), 8)
        new.setblocking(not flags & os.O_NONBLOCK)
        order = self._id, _REPLACE_FD, new.fileno(), self.descriptor, flags & os.O_CLOEXEC
        fcntl.ioctl(self._listener, _ADD_FD, struct.pack("=QIIII", *order))

    def answer(self, error: int | None) -> None:
        """End the call with an errno, or with 0 for success. With None the kernel makes it."""
        reply = self._id, 0, -(error or 0), _CONTINUE if error is None else 0
        try:  # noqa: SIM105
            fcntl.ioctl(self._listener, _RESPOND, struct.pack("=QqiI", *reply))
        except OSError:
            pass  # it was killed meanwhile

    def ensure_waiting(self) -> None:
        """Raise unless the caller still waits, which proves that its pid was not reused."""
        fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("=Q", self._id))

    def _field(self, file: str, name: bytes) -> bytes:
        with open(f"/proc/{self.thread}/{file}", "rb") as lines:
            return next(line for line in lines if line.startswith(name)).split()[1]


def serve(listener: int, broker: "Broker | None", exec_calls: "ExecCalls | None") -> None:
    """Answer a tree's calls until it has ended. Those that can block get a thread each."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        try:
            received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        except OSError:
            continue  # the caller was interrupted
        call = SystemCall(listener, received)
        try:
            if exec_calls and call.number in exec_calls.numbers:
                _thread.start_new_thread(exec_calls.answer, (call,))
            elif broker and call.number in (_SYS_RENAME, *_SYS_RENAMEAT):
                call.answer(broker.rename(call))
            elif broker and call.number in (*_SYS_CONNECT, *_SYS_LISTEN):
                _thread.start_new_thread(broker.answer, (call,))
            elif broker:
                call.answer(broker.change_attributes(call))
        except RuntimeError:
            call.answer(errno.EAGAIN)


class Broker:
    """Answers one tree's calls about sockets, its renames, and its changes to files' attributes.

    `reach` has the fields of `Reach`, and `tmp` is the folder that the tree sees as /tmp, if any.
    """

    def __init__(
        self, reach: "dict[str, Any]", tmp: bytes, publisher: "_ports.Publisher | None"
    ) -> None:
        self._network: bool = reach["network"]
        self._proxy_port: int = reach["proxy_port"]
        self._folders: list[bytes] = reach["folders"]
        self._except_folders: list[bytes] = reach["except_folders"]
        self._read_only: list[bytes] = reach["read_only"]
        self._reserved_ports: list[int] = reach["reserved_ports"]
        self._servers: int | None = reach["servers"]
        self._tmp = tmp
        self._publisher = publisher
        self._git_configs: list[bytes] = reach["git_configs"]
        self._own_names: set[object] = set()
        self._own_ports: set[int] = set()
        self._own_inodes: set[int] = set()

    def answer(self, call: SystemCall) -> None:
        """Make a `connect` or `listen` call, if it is allowed."""
        outcome = 0
        try:
            with call.copy_socket() as theirs:
                if call.number in _SYS_LISTEN:
                    self._listen(theirs, ctypes.c_int(call.second).value)
                else:
                    self._connect(call, theirs, call.address())
        except Exception as error:
            outcome = getattr(error, "errno", None) or errno.EINVAL
        call.answer(outcome)

    def rename(self, call: SystemCall) -> int | None:
        """Git changes its config by renaming a lock file, which fails if the config is mounted.

        Any other rename may go on unchecked, since the mounts decide it as they would anyway.
        """
        try:
            if not (path := call.renamed_path()).endswith(b"config.lock"):
                return None
            base = b"root" if path.startswith(b"/") else b"cwd/"
            lock = os.stat(b"/proc/%d/%s%s" % (call.thread, base, path))  # noqa: PTH116
            for file in self._git_configs:
                if os.access(own := file + b".lock", os.F_OK) and os.path.samestat(
                    lock, os.lstat(own)
                ):
                    return 0 if _commit_lock(file, self._folders) else errno.EROFS
        except (OSError, OverflowError):
            pass
        return None

    def change_attributes(self, call: SystemCall) -> int:
        """Make a call such as `chmod`, if its file may be written. Return its errno."""
        try:
            if TYPE_CHECKING:
                from . import _attributes
            else:  # most commands make no such call
                import _attributes
            _attributes.change(call, self._may_write)
        except Exception as error:
            return getattr(error, "errno", None) or errno.EINVAL
        return 0

    def _may_write(self, path: bytes) -> bool:
        """Of the writable and the read-only folders around a path, the nearest decides."""
        around = (each for each in (*self._read_only, *self._folders) if _within(path, [each]))
        nearest = max(around, key=len, default=None)
        return nearest in self._folders and not _within(path, self._except_folders)

    def _listen(self, theirs: socket.socket, backlog: int) -> None:
        if theirs.family == socket.AF_UNIX:
            theirs.listen(backlog)
            self._own_names.add(theirs.getsockname())
            return
        shared = not _is_private(theirs)
        if shared and theirs.getsockname()[1] in self._reserved_ports:
            raise OSError(errno.EADDRINUSE, "")
        exposed = shared and not self._network
        device = socket.SOL_SOCKET, socket.SO_BINDTODEVICE
        if exposed and theirs.getsockopt(*device, 16) != b"lo\0":
            theirs.setsockopt(*device, b"lo")  # no other machine can connect to it
        theirs.listen(backlog)
        self._own_ports.add(theirs.getsockname()[1])
        if shared:
            self._own_inodes.add(inode := os.fstat(theirs.fileno()).st_ino)
            if self._servers is not None:
                os.write(self._servers, _INODE.pack(inode))
        if self._publisher:
            self._publisher.publish(theirs)

    def _are_the_sessions(self, inodes: set[int]) -> bool:
        if self._servers is None:
            return inodes <= self._own_inodes
        listed = os.pread(self._servers, os.fstat(self._servers).st_size, 0)
        return inodes <= {inode for (inode,) in _INODE.iter_unpack(listed)}

    def _connect(self, call: SystemCall, theirs: socket.socket, address: bytes) -> None:
        if theirs.family == socket.AF_UNIX:
            self._connect_unix(call, theirs, address[2:])
        elif theirs.family == socket.AF_NETLINK and any(address[4:]):
            raise OSError(errno.EPERM, "")  # it would connect with the broker's rights
        elif self._network or theirs.type != socket.SOCK_STREAM:
            _connect(theirs, address)  # the filter allows datagrams only where they are harmless
        else:
            self._connect_tcp(call, theirs, address)

    def _connect_unix(self, call: SystemCall, theirs: socket.socket, name: bytes) -> None:
        family = struct.pack("=H", socket.AF_UNIX)
        if name.startswith(b"\0"):
            if name not in self._own_names and not _is_private(theirs):
                raise OSError(errno.EACCES, "")
            _connect(theirs, family + name)
            return
        cwd = os.readlink(b"/proc/%d/cwd" % call.thread)
        file = os.open(self._on_machine(os.path.join(cwd, name.partition(b"\0")[0])), os.O_PATH)
        try:
            pinned = b"/proc/self/fd/%d" % file
            path = os.readlink(pinned)
            if not _within(path, self._folders) or _within(path, self._except_folders):
                raise OSError(errno.EACCES, "")
            _connect(theirs, family + pinned)
        finally:
            os.close(file)

    def _on_machine(self, path: bytes) -> bytes:
        """Return where a socket is that the tree sees at `path`."""
        if self._tmp and path.startswith(b"/tmp/"):
            moved = self._tmp + path.removeprefix(b"/tmp")
            if os.access(moved, os.F_OK) and stat.S_ISSOCK(os.stat(moved).st_mode):  # noqa: PTH116
                return moved
        return path

    def _connect_tcp(self, call: SystemCall, theirs: socket.socket, address: bytes) -> None:
        host, port = _loopback(address)
        private = _is_private(theirs)
        if private and port in self._own_ports:
            _connect(theirs, address)
        elif self._proxy_port and port == self._proxy_port:
            self._hand_over_proxy(call, theirs, None)
        elif private and _ports.listening_on(port, call.thread):  # an earlier command's
            _connect(theirs, address)
        elif not (servers := _ports.listening_on(port)):
            raise OSError(errno.ECONNREFUSED, "")
        elif not private and self._are_the_sessions(servers):
            _connect(theirs, address)
        elif self._proxy_port:
            self._hand_over_proxy(call, theirs, f"{host}:{port}")
        else:
            raise OSError(errno.EACCES, "")

    def _hand_over_proxy(
        self, call: SystemCall, theirs: socket.socket, tunnel_to: str | None
    ) -> None:
        """Give the caller a new socket to the proxy: its own may be in another namespace."""
        proxy = "127.0.0.1" if theirs.family == socket.AF_INET else "::ffff:127.0.0.1"
        with socket.socket(theirs.family) as ours:
            ours.connect((proxy, self._proxy_port))
            if tunnel_to:
                ours.sendall(f"CONNECT {tunnel_to} HTTP/1.0\r\n\r\n".encode())
                head = b""
                while not head.endswith(b"\r\n\r\n") and (byte := ours.recv(1)):
                    head += byte  # the server's own first bytes must stay unread
                if not head.startswith(b"HTTP/1.1 200"):
                    raise OSError(errno.EACCES if b" 403 " in head else errno.ECONNREFUSED, "")
            call.replace_socket(ours)


def _commit_lock(file: bytes, writable: list[bytes]) -> bool:
    if TYPE_CHECKING:
        from . import _git_config
    else:  # only now, since its patterns would slow the start of the fork server
        import _git_config
    return _git_config.commit_lock(file, writable)


def _loopback(address: bytes) -> tuple[str, int]:
    """Return the host and port of a loopback address. Raise for any other address."""
    family, port = struct.unpack_from("=H", address)[0], int.from_bytes(address[2:4], "big")
    raw = address[8:24] if family == socket.AF_INET6 else _MAPPED + address[4:8]
    if family in (socket.AF_INET, socket.AF_INET6) and len(raw) == 16:
        if raw in (bytes(16), bytes(15) + b"\1"):
            return "[::1]", port
        if raw == _MAPPED + bytes(4):
            return "127.0.0.1", port
        if raw.startswith(_MAPPED + b"\x7f"):
            return socket.inet_ntoa(raw[12:]), port
    raise OSError(errno.ENETUNREACH, "")


def _is_private(theirs: socket.socket) -> bool:
    """Return whether a socket is in another network namespace than the Host's."""
    option = socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8
    with socket.socket(socket.AF_UNIX) as ours:
        return ours.getsockopt(*option) != theirs.getsockopt(*option)


def _within(path: bytes, folders: list[bytes]) -> bool:
    return any((path + b"/").startswith(folder.rstrip(b"/") + b"/") for folder in folders)


def _connect(theirs: socket.socket, address: bytes) -> None:
    _checked(_libc.connect(theirs.fileno(), address, len(address)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result

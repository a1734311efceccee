"""Makes a confined tree's servers reachable for the user. It runs in the tree's keeper.

A server in a sandbox's own network gets a port on the machine's 127.0.0.1, from which the keeper
relays the connections of its own user.
"""

# ruff: noqa: PTH123, SIM105
import _thread
import os
import select
import socket
import sys

TYPE_CHECKING = False
if TYPE_CHECKING or __package__:
    from collections.abc import Iterator

    from . import _namespaces
else:
    import _namespaces

MAX_PORTS = 64
"""How many of one command's ports are published at a time."""

_LISTENING, _CHECK_INTERVAL = b"0A", 1.0
_NEARBY = 20  # ports to try above a taken one
_CHUNK = 1 << 16
_MAPPED_PREFIX = b"0000000000000000" + (b"FFFF0000" if sys.byteorder == "little" else b"0000FFFF")


def listening_on(port: int, thread: int | str = "self") -> set[int]:
    """Return the inodes of the sockets that listen on a port, in the network of a thread."""
    inodes = set()
    for table in _tables(thread):
        for fields in table:
            if fields[3] != _LISTENING:  # those that listen come first
                break
            if fields[1].endswith(b":%04X" % port):
                inodes.add(int(fields[9]))
    return inodes


class Publisher:
    """Reports a tree's ports to the Host, and relays to those in the namespace `network`."""

    def __init__(self, channel: socket.socket, network: int | None, reserved: list[int]) -> None:
        self._channel = channel
        self._network = network
        self._reserved = reserved
        self._servers: dict[int, tuple[str, int]] = {}
        """The address of the server at each published port."""
        self._lock = _thread.allocate_lock()

    def publish(self, server: socket.socket) -> None:
        """Publish the port of a socket that has just begun to listen."""
        host, port = server.getsockname()[:2]
        if host == "::" and server.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
            host = "::1"
        address = "127.0.0.1" if host in ("0.0.0.0", "::") else host, port
        with self._lock:
            if port in self._servers:
                self._servers[port] = address
            elif len(self._servers) < MAX_PORTS:
                front = None if self._network is None else self._open_front(port)
                self._servers[port] = address
                outer = front.getsockname()[1] if front else port
                self._channel.sendall(b"port %d %d\n" % (port, outer))
                _thread.start_new_thread(self._serve, (port, front))

    def _open_front(self, port: int) -> socket.socket:
        """Listen on the machine: at the same port if it is free, else nearby, else anywhere."""
        for candidate in (*range(port, min(port + _NEARBY, 65536)), *[0] * _NEARBY):
            if listening_on(candidate):  # perhaps on ::1, which a browser would try first
                continue
            try:
                front = socket.create_server(("127.0.0.1", candidate))
            except OSError:
                continue
            if front.getsockname()[1] not in self._reserved:
                front.setblocking(False)
                return front
            front.close()
        raise OSError("no port is free")

    def _serve(self, port: int, front: socket.socket | None) -> None:
        """Accept connections for as long as the server listens."""
        if self._network is not None:
            _namespaces.join(self._network)  # the threads that this one starts are there too
        poller = select.poll()
        if front:
            poller.register(front, select.POLLIN)
        while True:
            if poller.poll(_CHECK_INTERVAL * 1000) and front:
                try:
                    _thread.start_new_thread(_relay, (front.accept()[0], self._servers[port]))
                    continue
                except (OSError, RuntimeError):  # out of descriptors or threads
                    select.poll().poll(_CHECK_INTERVAL * 1000)
            with self._lock:
                if not listening_on(port, "thread-self"):
                    del self._servers[port]
                    if front:
                        front.close()
                    self._channel.sendall(b"port %d 0\n" % port)
                    return


def _relay(client: socket.socket, address: tuple[str, int]) -> None:
    def upload() -> None:
        _copy(client, server)
        uploading.release()

    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        with client, socket.socket(family) as server:
            if _owner_of(client) != os.geteuid():
                return
            server.connect(address)
            uploading = _thread.allocate_lock()
            uploading.acquire()
            _thread.start_new_thread(upload, ())
            _copy(server, client)
            uploading.acquire()
    except (OSError, RuntimeError):
        pass


def _copy(source: socket.socket, sink: socket.socket) -> None:
    how = socket.SHUT_WR
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(_CHUNK):
            sink.sendall(data)
    except OSError:
        how = socket.SHUT_RDWR  # which ends the other direction too
    try:
        sink.shutdown(how)
    except OSError:
        pass


def _owner_of(client: socket.socket) -> int | None:
    """Return the user at the other end of a connection from this machine, if it is still open."""
    ends = [
        b"%08X:%04X" % (int.from_bytes(socket.inet_aton(host), sys.byteorder), port)
        for host, port in (client.getpeername(), client.getsockname())
    ]
    for table in _tables("self"):
        for fields in table:
            # A closed socket has no inode, and is listed as root's.
            if [end.removeprefix(_MAPPED_PREFIX) for end in fields[1:3]] == ends and int(fields[9]):
                return int(fields[7])
    return None


def _tables(thread: int | str) -> "Iterator[Iterator[list[bytes]]]":
    for path in filter(os.path.exists, (f"/proc/{thread}/net/tcp", f"/proc/{thread}/net/tcp6")):
        with open(path, "rb") as rows:
            next(rows)
            yield map(bytes.split, rows)

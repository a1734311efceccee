"""Tells the servers of sandboxed commands from the others on this machine.

Plain HTTP proves nothing about who answers. A command could listen on the port of a server that is
down, and be sent the real value of a secret.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from runtime_bridge import Process

from .shared import SharedSandbox

_LISTENING = "0A"
_INODE = struct.Struct("=Q")


class OwnServers:
    """Knows the sandboxes and processes that may have a server on the machine's loopback."""

    def __init__(self) -> None:
        self.sandboxes: WeakSet[SharedSandbox] = WeakSet()
        self.processes: WeakSet[Process] = WeakSet()

    def others_on(self, port: int) -> set[int]:
        """Return the inodes of the sockets that listen on a port, or none if one is a command's."""
        if any(port in each.ports.values() for each in self.processes if not each.ended):
            return set()
        listening = set(_listening_on(port))
        return listening if listening.isdisjoint(self._inodes()) else set()

    def _inodes(self) -> Iterator[int]:
        for file in (sandbox.servers for sandbox in self.sandboxes if not sandbox.servers.closed):
            listed = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
            yield from (inode for (inode,) in _INODE.iter_unpack(listed))


def _listening_on(port: int) -> Iterator[int]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/self/net", table).open() as lines:
            next(lines)
            for fields in map(str.split, lines):
                if fields[3] != _LISTENING:  # those that listen come first
                    break
                if fields[1].endswith(f":{port:04X}"):
                    yield int(fields[9])

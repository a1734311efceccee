"""Copies records to a syslog server, where whoever can write the home cannot rewrite them.

Datagrams in RFC 5424's form, so a collector that is down or slow never holds up an action. It can
tell a lost one by the gap in `seq`.
"""

import socket
from typing import Any
from urllib.parse import urlsplit

import anyio

from runtime_bridge import RuntimeBridge

_PRIORITY = 13 * 8 + 6  # the facility "log audit", informational
_MAX_DATAGRAM = 60_000
_MAX_WAITING = 1_000


class Syslog:
    """Sends records to one syslog address: the path of a socket, or udp://HOST:PORT."""

    def __init__(self, bridge: RuntimeBridge, address: str) -> None:
        self.error: str | None = None
        self._bridge = bridge
        self._address = address
        self._header = f"<{_PRIORITY}>1 - {socket.gethostname()} hostd - audit - ".encode()
        self._target: tuple[socket.AddressFamily, Any] | None = None
        self._waiting: list[bytes] = []
        url = urlsplit(address)
        if not url.hostname:
            self._target = socket.AF_UNIX, address

    def send(self, line: bytes) -> None:
        if self._target is None:
            if not self._waiting and not self._bridge.closed:
                self._bridge.spawn(self._resolve)
            self._waiting = [*self._waiting[1 - _MAX_WAITING :], line]
            return
        family, target = self._target
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                sender.sendto((self._header + line.rstrip())[:_MAX_DATAGRAM], target)
            self.error = None
        except OSError as error:
            self._fail(error)

    async def _resolve(self) -> None:
        url = urlsplit(self._address)
        try:
            found = await anyio.getaddrinfo(url.hostname, url.port or 514)
        except OSError as error:
            self._waiting = []
            self._fail(error)
            return
        family, *_, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        self._target = family, target
        for line in self._waiting:
            self.send(line)
        self._waiting = []

    def _fail(self, error: OSError) -> None:
        if self.error is None:
            self._bridge.log.warning("syslog failed", address=self._address, error=str(error))
        self.error = f"Audit records do not reach {self._address}: {error.strerror}."

"""Decides whether a route that is not public may answer an HTTP request."""

import ipaddress
import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import psutil

Address: TypeAlias = tuple[str, int]


def is_cross_site(request: Mapping[str, Any], own_name: str) -> bool:
    """Return whether a browser sends this request for another site's page.

    A host name other than `own_name` or localhost counts too: any site can point its own name at
    this machine, and its pages would then have the same origin.
    """
    headers = {name: value.decode("latin-1").lower() for name, value in request["headers"]}
    host = headers.get(b"host", "localhost")
    if headers.get(b"sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    if headers.get(b"origin", f"http://{host}") != f"http://{host}":
        return True
    try:
        if (name := urlsplit(f"//{host}").hostname or "") not in ("localhost", own_name.lower()):
            ipaddress.ip_address(name)
    except ValueError:
        return True
    return False


def is_own_user(client: Address, server: Address) -> bool:
    """Return whether a process of this user holds the client's end of a TCP connection."""
    if sys.platform != "linux":
        return _among_own_processes(client, server)
    for table, size in (("tcp", 4), ("tcp6", 16)):
        wanted = [_as_in_proc(client, size), _as_in_proc(server, size)]
        with suppress(OSError), Path("/proc/net", table).open() as rows:
            for fields in map(str.split, rows):
                if fields[1:3] == wanted:  # a closed socket has no inode, and shows as root's
                    return int(fields[7]) == os.geteuid() and fields[9] != "0"
    return False


def _as_in_proc(address: Address, size: int) -> str:
    packed = ipaddress.ip_address(address[0]).packed
    if len(packed) < size:  # an IPv6 socket can connect to an IPv4 address
        packed = socket.inet_pton(socket.AF_INET6, f"::ffff:{address[0]}")
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"


def _among_own_processes(client: Address, server: Address) -> bool:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective == os.geteuid() and any(
                (each.laddr, each.raddr) == (client, server) for each in process.net_connections()
            ):
                return True
    return False

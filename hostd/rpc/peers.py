"""Who is at the other end of the socket, and whether they may speak."""

import os
import socket
import struct
import sys
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Peer:
    pid: int
    uid: int

    def __str__(self) -> str:
        return f"uid {self.uid}, pid {self.pid}"


def peer_of(connected: socket.socket) -> Peer:
    if sys.platform == "linux":
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        return Peer(pid, uid)
    # macOS: LOCAL_PEERPID and LOCAL_PEERCRED, at the level SOL_LOCAL.
    _, uid = struct.unpack_from("II", connected.getsockopt(0, 1, 76))
    return Peer(connected.getsockopt(0, 2), uid)


def refusal_reason(peer: Peer) -> str | None:
    if peer.uid != os.geteuid():
        return "This daemon serves only the user who started it."
    return None

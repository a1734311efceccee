"""Identifies the process at the other end of the socket, and decides whether to serve it."""

import os
import socket
import struct
import sys
from dataclasses import dataclass

import psutil

_MAX_WALKS = 3


@dataclass(frozen=True, slots=True)
class Peer:
    """The process at the other end of a unix socket."""

    pid: int
    uid: int

    def __str__(self) -> str:
        return f"uid {self.uid}, pid {self.pid}"


def peer_of(connected: socket.socket) -> Peer:
    """Ask the operating system which process is connected to a socket."""
    if sys.platform == "linux":
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        return Peer(pid, uid)
    # macOS: LOCAL_PEERPID and LOCAL_PEERCRED, at the level SOL_LOCAL.
    _, uid = struct.unpack_from("II", connected.getsockopt(0, 1, 76))
    return Peer(connected.getsockopt(0, 2), uid)


def refusal_reason(peer: Peer, ancestor: int | None = None) -> str | None:
    """Return the reason to refuse a peer, or None to accept it.

    `ancestor` is the common ancestor of every process that the Host starts.
    """
    if peer.uid != os.geteuid():
        return "This daemon serves only the user who started it."
    if ancestor and _may_descend(peer.pid, ancestor):
        return (
            "This daemon does not serve the processes that it started, or an agent could approve"
            " its own calls. Run the command in a terminal of your own."
        )
    return None


def _may_descend(pid: int, ancestor: int) -> bool:
    """Whether `pid` may be a descendant of `ancestor`. In doubt, the answer is yes.

    A keeper adopts its child's orphans, so no fork or `setsid` leads out of the tree.
    """
    ends = []
    for _ in range(_MAX_WALKS):
        current = pid
        while current > 1 and (parent := _parent_of(current)) is not None:
            if parent == ancestor:
                return True
            current = parent
        if current <= 1:
            return False
        ends.append(current)  # it has just exited, or else /proc hides it as another user's
    return ends[-1] == pid or ends[-1] != ends[-2]


def _parent_of(pid: int) -> int | None:
    try:
        return psutil.Process(pid).ppid()
    except psutil.Error:
        return None

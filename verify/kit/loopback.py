"""Runs a program where only loopback exists, so that nothing that it starts can call home."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

from .errors import NotRun

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def with_only_loopback(*argv: str) -> list[str]:
    """The command that runs `argv` in a new network namespace. Run it in the checkout."""
    if not shutil.which("unshare") or subprocess.call([*_UNSHARE, "true"]):
        raise NotRun("it needs a network namespace, and `unshare` cannot make one here")
    return [*_UNSHARE, sys.executable, "-m", __name__, *argv]


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvp(sys.argv[1], sys.argv[1:])

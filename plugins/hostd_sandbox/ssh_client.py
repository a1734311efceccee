"""Stands for ssh in a sandboxed git. It runs as a script, and imports nothing of hostd.

It sends its arguments to the proxy, which runs the transfer. Each frame of the answer has a
descriptor's number, a length and that many bytes. A frame for descriptor 0 holds the exit code.
"""

import json
import os
import socket
import struct
import sys
import threading
from contextlib import suppress

VARIABLE = "HOSTD_SSH"
FRAME = struct.Struct("!BI")
METHOD = "SSH"


def _upload(proxy: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            proxy.sendall(data)
        proxy.shutdown(socket.SHUT_WR)


def _main() -> int:
    port, token = os.environ[VARIABLE].split()
    proxy = socket.socket()
    proxy.connect(("127.0.0.1", int(port)))
    arguments = json.dumps(sys.argv[1:])
    proxy.sendall(f"{METHOD} /{token} HTTP/1.0\r\nArguments: {arguments}\r\n\r\n".encode())
    threading.Thread(target=_upload, args=(proxy,), daemon=True).start()
    answer = proxy.makefile("rb")
    with suppress(OSError, struct.error):
        while True:
            descriptor, length = FRAME.unpack(answer.read(FRAME.size))
            if not descriptor:
                return int(length)
            output = (sys.stdout if descriptor == 1 else sys.stderr).buffer
            output.write(answer.read(length))
            output.flush()
    return 255


if __name__ == "__main__":
    sys.exit(_main())

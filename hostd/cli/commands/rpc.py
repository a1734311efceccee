"""Bridge stdin and stdout to the daemon's socket, for programs that speak JSON-RPC to a child.

examples:
  echo '{"jsonrpc": "2.0", "id": 1, "method": "host.info"}' | hostd rpc

When stdin ends, pending requests are still answered.
"""

import argparse
import os
import select
import socket
import sys
import threading
from contextlib import suppress

from hostd.client import Disconnected, connect
from hostd.client.lifecycle import open_socket
from hostd.client.terminal import escape_json


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(args: argparse.Namespace) -> int:
    connect().close()  # for its check of the daemon's build
    input_ended = threading.Event()
    with open_socket() as host, host.makefile(encoding="utf-8", newline="\n") as answers:
        threading.Thread(target=_forward_stdin, args=(host, input_ended), daemon=True).start()
        with suppress(ConnectionResetError):
            for line in answers:
                print(escape_json(line) if sys.stdout.isatty() else line, end="", flush=True)
    if not input_ended.is_set():
        raise Disconnected("The Host closed the connection.")
    return 0


def _forward_stdin(host: socket.socket, ended: threading.Event) -> None:
    with suppress(OSError):  # the reading side reports a Host that has gone
        while select.select([0], [], []) and (data := os.read(0, 1 << 16)):
            host.sendall(data)
        ended.set()
        host.shutdown(socket.SHUT_WR)

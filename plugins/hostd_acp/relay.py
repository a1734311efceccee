"""A stdio MCP server that posts each message to hostd, for a harness that cannot speak HTTP.

The harness runs it as a script, inside its sandbox, so it uses only the standard library.
"""

import json
import os
import sys
import threading
from urllib.request import ProxyHandler, Request, build_opener


def forward(url: str, line: bytes, writing: threading.Lock) -> None:
    """Post one message to hostd, and write the reply to stdout."""
    headers = {"Authorization": os.environ["HOSTD_TOOLS_TOKEN"], "Content-Type": "application/json"}
    try:
        with build_opener(ProxyHandler({})).open(Request(url, line, headers)) as response:
            reply = response.read()
    except OSError as error:
        reply = _failure(line, f"hostd's tools cannot be reached: {error}")
    if reply:
        with writing:
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()


def _failure(line: bytes, message: str) -> bytes:
    try:
        number = json.loads(line)["id"]
    except (ValueError, LookupError, TypeError):
        return b""
    error = {"code": -32603, "message": message}
    return json.dumps({"jsonrpc": "2.0", "id": number, "error": error}).encode()


def main() -> None:
    """Forward each line of stdin in its own thread, until stdin ends."""
    writing = threading.Lock()
    for line in sys.stdin.buffer:
        threading.Thread(target=forward, args=(sys.argv[1], line, writing), daemon=True).start()


if __name__ == "__main__":
    main()

"""`hostd mcp login`: the browser's side of OAuth. The daemon does the rest."""

import argparse
import os
import queue
import sys
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from hostd.client import ClientError, connect
from hostd.client.terminal import plain, warn

from .servers import report, started

_TIMEOUT = 600


class _Callback(BaseHTTPRequestHandler):
    server: "_Listener"

    def do_GET(self) -> None:
        if not self.server.is_callback(self.path):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can close this tab. The result is shown in the terminal.")
        self.server.addresses.put(f"http://127.0.0.1:{self.server.server_port}{self.path}")

    def log_message(self, format: str, *args: object) -> None:
        pass  # the address holds the code


class _Listener(ThreadingHTTPServer):
    state = ""

    def __init__(self, port: int) -> None:
        self.addresses: queue.Queue[str] = queue.Queue()
        try:
            super().__init__(("127.0.0.1", port), _Callback)
        except OSError as error:
            raise ClientError(f"Cannot listen on port {port}: {error.strerror}.") from None

    def is_callback(self, address: str) -> bool:
        return parse_qs(urlsplit(address).query).get("state") == [self.state]

    def read_pasted(self) -> None:
        """Accept a pasted callback URL, for a browser on another machine that cannot reach us."""
        while line := os.read(0, 65_536).decode(errors="replace"):
            if self.is_callback(line.strip()):
                self.addresses.put(line.strip())
            elif line.strip():
                warn("That is not this login's callback URL, which starts with http://127.0.0.1.")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        listener = _Listener(0)
        login = client.call("mcp.login", {"name": args.name, "port": listener.server_port})
        if login["port"] != listener.server_port:
            listener.server_close()
            listener = _Listener(login["port"])
        with listener:
            listener.state = login["state"]
            address = _await_browser(listener, login["url"], browse=not args.print)
        client.call("mcp.finish_login", {"name": args.name, "callback_url": address})
        return report(started(client, [args.name]))


def _await_browser(listener: _Listener, url: str, *, browse: bool) -> str:
    print("Log in at this link:", file=sys.stderr)
    print(plain(url), flush=True)
    print("If the browser is on another machine, paste its final URL here.", file=sys.stderr)
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    if browse and (sys.platform == "darwin" or any(map(os.environ.get, screens))):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    threading.Thread(target=listener.read_pasted, daemon=True).start()
    threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
    try:
        return listener.addresses.get(timeout=_TIMEOUT)
    except queue.Empty:
        raise ClientError(f"Nobody logged in within {_TIMEOUT // 60} minutes.") from None
    finally:
        listener.shutdown()

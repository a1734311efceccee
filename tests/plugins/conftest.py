import gc
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import psutil
import pytest

from verify.kit.temporal import INSTALL, TemporalServer, find_temporal

SDK_SERVER = Path(__file__).parents[2] / "verify" / "servers" / "sdk.py"


class Site(ThreadingHTTPServer):
    """Answers every request with `status` and `body`, and keeps what it was asked."""

    daemon_threads = False
    status, body = 200, b"hello"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []


class Page(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, sent))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_GET = do_POST = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as site:
        thread = threading.Thread(target=site.serve_forever, args=(0.01,))
        thread.start()
        yield site
        site.shutdown()
        thread.join()


@pytest.fixture(scope="module")
def temporal_if_installed(request, tmp_path_factory):
    own = (item for item in request.session.items if item.path == request.path)
    needed = any(item.get_closest_marker("slow") for item in own)
    if not (program := needed and find_temporal()):
        yield None
        return
    from temporalio.runtime import Runtime  # slow to import

    Runtime.default()  # the SDK's threads and descriptors last as long as the process
    with TemporalServer(program, tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
async def temporal(temporal_if_installed):
    if not temporal_if_installed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Temporal: {INSTALL}")
    yield temporal_if_installed
    # A cancelled call keeps its connection until it is collected, as the daemon does at an unload.
    port = int(temporal_if_installed.address.rpartition(":")[2])
    with anyio.fail_after(60):
        while any(each.raddr[1:] == (port,) for each in psutil.Process().net_connections()):
            gc.collect()
            await anyio.sleep(0.05)


@pytest.fixture(scope="session")
def mcp_site():
    """The origin of the MCP SDK's server over HTTP."""
    argv = [sys.executable, "-P", SDK_SERVER, "http"]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={}
    ) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()

"""A real Gitea over TLS and SSH, and a proxy that gives servers on loopback names of their own."""

import json
import os
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any
from urllib.request import Request, urlopen

import trustme

from ..kit import CHECKOUT, NotRun, wait_until

TOOLS = CHECKOUT / ".tools/forge/bin"
USER = "sam"

_CONFIG = """
WORK_PATH = {folder}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
LOCAL_ROOT_URL = https://localhost:{port}/
CERT_FILE = {folder}/server.pem
KEY_FILE = {folder}/server.pem
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {folder}/host_key
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[service]
REQUIRE_SIGNIN_VIEW = true
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


def ensure_installed() -> None:
    if not (TOOLS / "gitea").exists():
        raise NotRun("Gitea and gh are missing; with micromamba, `make verify-guard` installs them")


@dataclass(frozen=True)
class Forge:
    """A running Gitea, in which `USER` has a token for everything."""

    url: str
    port: int
    ssh_port: int
    host_key: str
    token: str
    trusting: ssl.SSLContext

    @property
    def host(self) -> str:
        return self.url.removeprefix("https://")

    def api(self, path: str, body: object = None) -> Any:
        """Call the API as the user, with no hostd. With a `body`, it is a POST."""
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"https://localhost:{self.port}/api/v1{path}", data, headers)
        with urlopen(request, context=self.trusting) as response:
            return json.load(response)


@contextmanager
def gitea(folder: Path, authority: trustme.CA, name: str = "localhost") -> Iterator[Forge]:
    """Run Gitea. Under another `name` than localhost, it is reached through `naming_proxy`."""
    folder.mkdir()
    port, ssh_port = _free_port(), _free_port()
    url = f"https://localhost:{port}" if name == "localhost" else f"https://{name}"
    certificate = authority.issue_cert(*{name, "localhost"})
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    config = folder / "app.ini"
    config.write_text(_CONFIG.format(folder=folder, port=port, ssh_port=ssh_port, url=url))
    env = {"PATH": f"{TOOLS}:{os.defpath}", "HOME": str(folder), "USER": "root"}

    def run(program: str, *arguments: object) -> str:
        argv = [str(TOOLS / program), *map(str, arguments)]
        return subprocess.check_output(argv, env=env, cwd=folder, text=True)

    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
    run("gitea", "-c", config, "migrate")
    account = f"--username {USER} --email {USER}@example.invalid --random-password --access-token"
    created = run("gitea", "-c", config, "admin", "user", "create", *account.split())
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    token = next(line for line in created.splitlines() if "token" in line).split()[-1]
    forge = Forge(url, port, ssh_port, (folder / "host_key.pub").read_text(), token, trusting)
    argv = [str(TOOLS / "gitea"), "-c", str(config), "web"]
    with subprocess.Popen(argv, env=env, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            if not wait_until(lambda: _listens(port) and _listens(ssh_port), 120):
                raise RuntimeError("Gitea did not start")
            yield forge
        finally:
            process.kill()


@contextmanager
def naming_proxy(ports: dict[str, int]) -> Iterator[str]:
    """A proxy as a company has one, which leads each name to a port on loopback. Yields its URL."""

    class Handler(StreamRequestHandler):
        rbufsize = 0

        def handle(self) -> None:
            name = self.rfile.readline().split()[1].decode().partition(":")[0]
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", ports[name])) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=_copy, args=(self.request, server), daemon=True).start()
                _copy(server, self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0

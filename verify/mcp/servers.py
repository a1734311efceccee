"""A daemon's MCP servers as the tests drive them, and the npm packages that they use."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..kit import ARTIFACTS, Daemon, NotRun, scratch_environment

SDK_SERVER = Path(__file__).resolve().parents[1] / "servers" / "sdk.py"

_NPM = ARTIFACTS / "npm-mcp"
_VERSIONS = {
    "server-everything": "2026.8.31",
    "server-filesystem": "2026.8.31",
    "conformance": "0.1.16",
}


class Servers:
    """Adds MCP servers to a daemon, and calls their tools through the gate."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        daemon.call("config.set", key="mcp_without_approval", value="all")
        self._session = daemon.session(approval_policy="never")

    def add(self, name: str, **entry: object) -> None:
        self.daemon.call("mcp.import", text=json.dumps({"mcpServers": {name: entry}}))

    def status(self, name: str) -> dict[str, Any]:
        return dict(self.daemon.call("mcp.list", name=name, wait=True)["servers"][0])

    def call(self, tool: str, /, **arguments: object) -> dict[str, Any]:
        params = {"session_id": self._session, "name": tool, "arguments": arguments}
        return dict(self.daemon.call("tool.call", **params))

    def output(self, tool: str, /, **arguments: object) -> str:
        return str(self.call(tool, **arguments)["output"])


def npm_program(package: str, *, node: int = 18) -> list[str]:
    """The command of one of the protocol's own packages, installed on first use."""
    program, npm = shutil.which("node"), shutil.which("npm")
    if not (program and npm):
        raise NotRun(f"it needs Node {node} and npm on PATH")
    found = subprocess.check_output([program, "--version"], text=True).strip()
    if int(found.lstrip("v").partition(".")[0]) < node:
        raise NotRun(f"it needs Node {node} on PATH, and found {found}")
    script = _NPM / "node_modules" / "@modelcontextprotocol" / package / "dist" / "index.js"
    if not script.exists():
        wanted = [f"@modelcontextprotocol/{name}@{version}" for name, version in _VERSIONS.items()]
        argv = [npm, "install", "--ignore-scripts", "--prefix", str(_NPM), *wanted]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise NotRun(f"npm could not install {package}: {done.stderr[-300:]}")
    return [program, str(script)]


@contextmanager
def sdk_site(daemon: Daemon) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """The Python SDK's server over HTTP, with its origin."""
    argv = [daemon.python, "-P", str(SDK_SERVER), "http"]
    env = scratch_environment(daemon.folder)
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.kill()

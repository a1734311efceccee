"""`hostd studio --desktop` under Xvfb, seen through its web engine's debugging port."""

import base64
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx2
import pytest
from websockets.sync.client import connect

from verify.kit import Daemon, wait_until
from verify.kit.wheel import installed_wheel

TIMEOUT = 120.0
PACKAGES = "xvfb xauth libegl1 libnss3 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"
PACKAGES += " libxkbcommon-x11-0 libxkbfile1"


class Renderer:
    """Just enough of the DevTools protocol. Enabling a domain replays the errors so far."""

    def __init__(self, connection):
        self.errors = []
        self._connection = connection
        self._ids = itertools.count(1)
        self.send("Runtime.enable")
        self.send("Log.enable")

    def send(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        self._connection.send(json.dumps(request))
        while (message := json.loads(self._connection.recv(TIMEOUT))).get("id") != request["id"]:
            event = message.get("params", {})
            level = event.get("type"), event.get("entry", {}).get("level")
            if "error" in level or "exceptionDetails" in event:
                self.errors.append(event)
        return message.get("result", {})

    def value_of(self, expression):
        answer = self.send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        return answer.get("result", {}).get("value")

    def call(self, method):
        """On the page's own connection."""
        return self.value_of(f"import('/app/core/connection.js').then((m) => m.call('{method}'))")


@pytest.fixture
def renderer(artifacts):
    if sys.platform != "linux" or not shutil.which("xvfb-run"):
        pytest.skip(f"it needs Linux with: sudo apt install {PACKAGES}")
    with installed_wheel("desktop") as python, Daemon(artifacts, python=python) as daemon:
        daemon.call("agent.save", name="reviewer", preset={"description": "Reads changes."})
        with window(daemon, artifacts / "window.log") as renderer:
            yield renderer


@pytest.mark.evidence("desktop", "installed package")
def test_the_window_shows_the_agents_and_reaches_the_host(renderer, artifacts):
    def text():
        return renderer.value_of("document.querySelector('main')?.innerText") or ""

    wait_until(lambda: "Reads changes." in text(), TIMEOUT)
    assert "Reads changes." in text(), "the agents page lists the agent"
    keys = [each["name"] for each in renderer.call("credentials.status")["credentials"]]
    assert "OPENAI_API_KEY" in keys, "credentials.status answers"
    assert renderer.call("config.get")["config"]["model"] == "scripted"
    picture = artifacts / "window.png"
    picture.write_bytes(base64.b64decode(renderer.send("Page.captureScreenshot")["data"]))
    assert renderer.errors == []
    renderer.value_of("console.error('a control')")
    assert len(renderer.errors) == 1


@contextmanager
def window(daemon, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = daemon.env | {"QTWEBENGINE_REMOTE_DEBUGGING": f"127.0.0.1:{port}"}
    if os.geteuid() == 0:
        env["QTWEBENGINE_DISABLE_SANDBOX"] = "1"  # the engine refuses to sandbox itself as root
    command = [daemon.python, "-P", "-m", "hostd", "studio", "agents", "--desktop"]

    def debugger_url():
        with suppress(httpx2.TransportError):
            for page in httpx2.get(f"http://127.0.0.1:{port}/json", trust_env=False).json():
                if "#/agents" in page["url"]:
                    return str(page["webSocketDebuggerUrl"])
        return None

    with log.open("wb") as output:
        process = subprocess.Popen(
            ["xvfb-run", "--auto-servernum", *command],
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: process.poll() is not None or debugger_url(), TIMEOUT)
        if not (url := debugger_url()):
            raise RuntimeError(f"no window opened (it needs {PACKAGES}): {log.read_text()[-400:]}")
        with connect(url, proxy=None, max_size=None) as connection:
            yield Renderer(connection)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()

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
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
from websockets.sync.client import ClientConnection, connect

from .kit import Check, Daemon, NotRun, Report, wait_until
from .kit.wheel import installed_wheel

PATIENCE = 120.0
PACKAGES = "xvfb xauth libegl1 libnss3 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"
PACKAGES += " libxkbcommon-x11-0 libxkbfile1"


class Renderer:
    """Just enough of the DevTools protocol. Enabling a domain replays the errors so far."""

    def __init__(self, connection: ClientConnection) -> None:
        self.errors: list[Any] = []
        self._connection = connection
        self._ids = itertools.count(1)
        self.send("Runtime.enable")
        self.send("Log.enable")

    def send(self, method: str, **params: Any) -> Any:
        request = {"id": next(self._ids), "method": method, "params": params}
        self._connection.send(json.dumps(request))
        while (message := json.loads(self._connection.recv(PATIENCE))).get("id") != request["id"]:
            event = message.get("params", {})
            level = event.get("type"), event.get("entry", {}).get("level")
            if "error" in level or "exceptionDetails" in event:
                self.errors.append(event)
        return message.get("result", {})

    def value_of(self, expression: str) -> Any:
        answer = self.send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        return answer.get("result", {}).get("value")

    def call(self, method: str) -> Any:
        """On the page's own connection."""
        return self.value_of(f"import('/app/core/connection.js').then((m) => m.call('{method}'))")


def main() -> int:
    with (
        Report("desktop", "desktop", "installed package") as report,
        report.check("the window shows the agents, and reaches the Host") as check,
    ):
        if sys.platform != "linux" or not shutil.which("xvfb-run"):
            raise NotRun(f"it needs Linux with: sudo apt install {PACKAGES}")
        with installed_wheel("desktop") as python, Daemon(report.logs, python=python) as daemon:
            daemon.call("agent.save", name="reviewer", preset={"description": "Reads changes."})
            with window(daemon, report.logs / "window.log") as renderer:
                inspect(check, renderer, report.folder / "window.png")
    return report.exit_code


def inspect(check: Check, renderer: Renderer, picture: Path) -> None:
    def text() -> str:
        return renderer.value_of("document.querySelector('main')?.innerText") or ""

    wait_until(lambda: "Reads changes." in text(), PATIENCE)
    check.expect("Reads changes." in text(), "the agents page lists the agent", text())
    keys = [each["name"] for each in renderer.call("credentials.status")["credentials"]]
    check.expect("OPENAI_API_KEY" in keys, "credentials.status answers", keys)
    check.equal(renderer.call("config.get")["config"]["model"], "scripted", "config.get's model")
    picture.write_bytes(base64.b64decode(renderer.send("Page.captureScreenshot")["data"]))
    check.equal(renderer.errors, [], "the list of renderer errors")
    renderer.value_of("console.error('a control')")
    check.equal(len(renderer.errors), 1, "the count of errors after making one on purpose")


@contextmanager
def window(daemon: Daemon, log: Path) -> Iterator[Renderer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = daemon.env | {"QTWEBENGINE_REMOTE_DEBUGGING": f"127.0.0.1:{port}"}
    if os.geteuid() == 0:
        env["QTWEBENGINE_DISABLE_SANDBOX"] = "1"  # the engine refuses to sandbox itself as root
    command = [daemon.python, "-P", "-m", "hostd", "studio", "agents", "--desktop"]

    def debugger_url() -> str | None:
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
        wait_until(lambda: process.poll() is not None or debugger_url(), PATIENCE)
        if not (url := debugger_url()):
            raise RuntimeError(f"no window opened (it needs {PACKAGES}): {log.read_text()[-400:]}")
        with connect(url, proxy=None, max_size=None) as connection:
            yield Renderer(connection)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


if __name__ == "__main__":
    sys.exit(main())

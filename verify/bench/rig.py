"""What one row needs: fresh harnesses and programs, which all end with the row."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

from . import job
from .harnesses import Harness, Hostd, Place
from .lines import Lines

H = TypeVar("H", bound=Harness)

_HERE = Path(__file__).parent


class Rig:
    def __init__(self, folder: Path, model_url: str, stack: ExitStack) -> None:
        self._folder = folder
        self._model_url = model_url
        self._stack = stack

    def installed(self, kind: type[H]) -> H:
        """With a home and a workspace of its own, and not running."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        harness = kind(Place(folder, folder / "workspace", self._model_url))
        job.create_repository(harness.place.workspace, harness.env)
        return harness

    def running(self, kind: type[H]) -> H:
        return self._stack.enter_context(self.installed(kind).serving())

    def ready(self, kind: type[H]) -> H:
        """For its command line, which only in hostd's case uses a running server."""
        return self.running(kind) if issubclass(kind, Hostd) else self.installed(kind)

    def probed(self, isolation: str = "none") -> Hostd:
        """A daemon with the plugin `probe`, which by default runs in the daemon's own process."""
        hostd = self.running(Hostd)
        hostd.lines.call("config.set", {"key": "plugins.probe.isolation", "value": isolation})
        hostd.lines.call("plugin.load", {"path": str(_HERE / "probe.py")})
        return hostd

    def echo(self) -> Lines:
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-P", str(_HERE / "echo.py")]
            self._stack.enter_context(subprocess.Popen(argv, stdin=theirs.fileno()))
        return self._stack.enter_context(closing(Lines(ours)))

"""What one row needs: fresh harnesses and programs, which all end with the row."""

import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

from ..kit import CHECKOUT, NotRun, scratch_environment
from .harnesses import Harness, Hostd, Place, Program
from .lines import Lines

H = TypeVar("H", bound=Harness)
P = TypeVar("P", bound=Program)

FILES = 200
CORDIS = CHECKOUT / ".tools" / "cordis"
_HERE = Path(__file__).parent


class Rig:
    def __init__(self, folder: Path, model_url: str, stack: ExitStack) -> None:
        self.stack = stack
        self._folder = folder
        self._model_url = model_url

    def installed(self, kind: type[P]) -> P:
        """With a home and a workspace of its own, and not running."""
        folder = Path(tempfile.mkdtemp(prefix=f"{kind.__name__.lower()}-", dir=self._folder))
        return kind(Place(folder, _repository(folder), self._model_url))

    def running(self, kind: type[H]) -> H:
        return self.stack.enter_context(self.installed(kind).serving())

    def probed(self, isolation: str = "none") -> Hostd:
        """A daemon with the plugin `probe`, which by default measures the daemon's own process."""
        hostd = self.running(Hostd)
        hostd.lines.call("config.set", {"key": "plugins.probe.isolation", "value": isolation})
        hostd.lines.call("plugin.load", {"path": str(_HERE / "probe.py")})
        return hostd

    def echo(self) -> Lines:
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-P", str(_HERE / "echo.py")]
            self.stack.enter_context(subprocess.Popen(argv, stdin=theirs.fileno()))
        return self.stack.enter_context(closing(Lines(ours)))

    def cordis(self) -> Callable[[int], float]:
        """Gives the seconds for one cycle, out of so many."""
        if not (shutil.which("node") and (CORDIS / "node_modules" / "cordis").is_dir()):
            raise NotRun("Cordis is missing: install npm, and run make bench")
        argv, pipe = ["node", str(_HERE / "cordis.mjs")], subprocess.PIPE
        node = subprocess.Popen(argv, cwd=CORDIS, stdin=pipe, stdout=pipe, text=True)
        self.stack.enter_context(node)

        def cycle(count: int) -> float:
            assert node.stdout
            print(count, file=node.stdin, flush=True)
            return float(node.stdout.readline())

        return cycle


def _repository(folder: Path) -> Path:
    """A small project, so that checkpoints and searches for instructions have their real work."""
    workspace = folder / "workspace"
    for number in range(FILES):
        file = workspace / f"package{number // 20}" / f"module{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 100)
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], cwd=workspace, env=scratch_environment(folder), check=True)
    return workspace

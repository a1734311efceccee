"""hostd as a user gets it: built into a wheel, and installed in an environment of its own."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .report import CHECKOUT, Failed, NotRun


@contextmanager
def installed_wheel(extra: str = "") -> Iterator[str]:
    """The path of that environment's Python."""
    uv = shutil.which("uv") or shutil.which(CHECKOUT / ".tools/uv/bin/uv")
    if uv is None:
        raise NotRun("it needs uv, which `make setup` installs")

    def run(*arguments: str | Path) -> None:
        done = subprocess.run([uv, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise Failed(f"uv {arguments[0]} failed: {done.stderr[-500:]}")

    with tempfile.TemporaryDirectory(prefix="hostd-wheel-") as folder:
        python = Path(folder, "env", "bin", "python")
        run("build", "--wheel", "--out-dir", folder, CHECKOUT)
        run("venv", "--python", sys.executable, python.parents[1])
        (wheel,) = Path(folder).glob("*.whl")
        run("pip", "install", "--python", python, f"{wheel}[{extra}]" if extra else wheel)
        yield str(python)

"""hostd as a user gets it: built into a wheel, and installed in an environment of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .errors import NotRun
from .source import CHECKOUT


def uv(*arguments: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Run uv with the user's own index and cache, and return what it prints."""
    program = shutil.which("uv") or shutil.which(CHECKOUT / ".tools/uv/bin/uv")
    if program is None:
        raise NotRun("it needs uv, which `make setup` installs")
    variables = {**os.environ, **(env or {})}
    done = subprocess.run([program, *arguments], env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"uv {arguments[0]} failed: {done.stderr[-500:]}")
    return done.stdout.strip()


@contextmanager
def installed_wheel(extra: str = "") -> Iterator[str]:
    """The path of that environment's Python."""
    with tempfile.TemporaryDirectory(prefix="hostd-wheel-") as folder:
        python = Path(folder, "env", "bin", "python")
        uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
        uv("venv", "--python", sys.executable, python.parents[1])
        (wheel,) = Path(folder).glob("*.whl")
        uv("pip", "install", "--python", python, f"{wheel}[{extra}]" if extra else wheel)
        yield str(python)

"""Runs this checkout's Python code as an ordinary user, from root."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from contextlib import suppress

from .report import CHECKOUT, NotRun

_NOBODY = 65534


def run_as_ordinary_user(
    *arguments: str, stdout: int | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """`arguments` are Python's. This one may lie in root's home, so the system's is tried too."""
    with tempfile.TemporaryDirectory(prefix="u", dir="/tmp") as home:
        os.chown(home, _NOBODY, _NOBODY)
        packages = sysconfig.get_path("purelib"), str(CHECKOUT), str(CHECKOUT / "plugins")
        environment = {
            "HOME": home,
            "TMPDIR": home,
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "PYTHONPATH": os.pathsep.join(packages),
            "CI": os.environ.get("CI", ""),
            **(env or {}),
        }

        def run(*argv: str, stdout: int | None) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                argv,
                cwd=home,
                env=environment,
                user=_NOBODY,
                group=_NOBODY,
                extra_groups=[],
                stdout=stdout,
                stderr=subprocess.STDOUT,
                text=True,
            )

        name = f"python{sysconfig.get_python_version()}"
        for python in filter(None, (sys.executable, shutil.which(name, path=os.defpath))):
            with suppress(PermissionError):
                if run(python, "-c", "import hostd, anyio", stdout=subprocess.PIPE).returncode == 0:
                    return run(python, *arguments, stdout=stdout)
    raise NotRun(f"an ordinary user needs to read this checkout, and to run a {name}")

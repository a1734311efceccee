"""Runs programs as an ordinary user, from root."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import NotRun

_NOBODY = 65534


def ordinary_user() -> dict[str, Any]:
    """The options for `subprocess` that give up root's rights, if there are any to give up."""
    return {} if os.getuid() else {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}


def hand_over(*paths: str | Path) -> None:
    for path in paths if ordinary_user() else ():
        os.chown(path, _NOBODY, _NOBODY)


def run_as_ordinary_user(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Python with this checkout. Ours may lie in root's home, so the system's is tried too."""
    with tempfile.TemporaryDirectory(prefix="u", dir="/tmp") as home:
        hand_over(home)
        env = {"HOME": home, "PATH": "/usr/local/bin:/usr/bin:/bin"}
        env["CI"] = os.environ.get("CI", "")

        def run(*argv: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                argv, cwd=home, env=env, capture_output=True, text=True, **ordinary_user()
            )

        name, theirs = f"python{sysconfig.get_python_version()}", f"{home}/venv/bin/python"
        for python in filter(None, (sys.executable, shutil.which(name, path=os.defpath))):
            with suppress(OSError):
                run(python, "-m", "venv", "--clear", "--without-pip", "venv")
                link = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
                Path(home, "venv/lib", name, "site-packages/checkout.pth").write_text(link)
                if run(theirs, "-c", "import hostd, anyio").returncode == 0:
                    return run(theirs, *arguments)
    raise NotRun(f"an ordinary user needs to read this checkout, and to run a {name}")

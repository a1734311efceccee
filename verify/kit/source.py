"""The checkout, and which code is under test."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
ARTIFACTS = CHECKOUT / ".artifacts"


def interpreter() -> str:
    """The Python whose hostd is under test: `$HOSTD_VERIFY_PYTHON`, or else this one."""
    return os.path.abspath(os.environ.get("HOSTD_VERIFY_PYTHON") or sys.executable)  # noqa: PTH100


def source_under_test(python: str | None = None) -> dict[str, Any]:
    """Where the daemon's code is, and a hash that is the same for a checkout and its wheel."""
    ask = "import hostd, sys; print(hostd.__file__); print(sys.version.split()[0])"
    answer = subprocess.check_output([python or interpreter(), "-I", "-c", ask], text=True)
    file, version = answer.splitlines()
    root = Path(file).resolve().parents[1]
    return {
        "fingerprint": fingerprint(root),
        "commit": _commit() if root == CHECKOUT else None,
        "installed": root != CHECKOUT,
        "python": version,
    }


def fingerprint(root: Path) -> str:
    """A hash of the product's files under `root`: a checkout, or a site-packages folder."""
    packages = [root / "hostd", root / "runtime_bridge", *root.glob("hostd_*")]
    files = {
        path.relative_to(package.parent).as_posix(): path
        for package in [*packages, *root.glob("plugins/hostd_*")]
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _commit() -> str | None:
    if not shutil.which("git"):
        return None
    argv = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip() or None

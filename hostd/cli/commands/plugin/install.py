"""Puts a package into the daemon's own environment, with the user's installer and its settings."""

import argparse
import shutil
import subprocess
import sys

from hostd.client import ClientError, connect
from hostd.client.terminal import warn

from .lifecycle import summary


def install(args: argparse.Namespace) -> int:
    """Install a package beside hostd, and load its plugins with no restart."""
    wanted = [f"--editable={package}" for package in args.packages] if args.editable else []
    with connect() as client:
        python = client.call("plugin.list")["python"]
        command = [*_installer(python), *(wanted or ["--", *args.packages])]
        if subprocess.call(command, stdout=sys.stderr):
            raise ClientError("The installer failed, as it says above. No plugin was changed.")
        changed = client.call("plugin.rescan")["plugins"]
    for plugin in changed:
        print(summary(plugin))
    if not changed:
        warn("No plugin is new or changed. A package offers one in the entry point group `hostd`.")
    return int(any(plugin["state"] == "failed" for plugin in changed))


def _installer(python: str) -> list[str]:
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", python]
    for module in ("pip --version", "ensurepip"):  # an environment that uv made has no pip
        if not subprocess.run([python, "-m", *module.split()], capture_output=True).returncode:
            return [python, "-m", "pip", "install"]
    raise ClientError(f"{python} has no pip, and uv is not on PATH. Install either one.")

"""Helpers for the tests of rewinding."""

import os
import subprocess
import time

import anyio

from hostd.testing import Call
from hostd_checkpoints.scan import clock_tick

GIT = "git -c user.name=Test -c user.email=test@example.com -c protocol.file.allow=always"
LINES = "".join(f"line {number}\n" for number in range(20))


def git(folder, *args):
    done = subprocess.run([*GIT.split(), *args], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def content(folder, *, of_git=False):
    """Each file's bytes or link's target, with its mode."""
    return {
        str(path.relative_to(folder)): (
            os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes(),
            path.lstat().st_mode,
        )
        for path in folder.rglob("*")
        if (path.is_file() or path.is_symlink())
        and (".git" in path.relative_to(folder).parts) == of_git
    }


async def next_tick(file):
    """Wait until the file system's clock tells a new change from the last one to this file."""
    changed = file.stat().st_ctime
    while time.time() <= changed + clock_tick(changed):
        await anyio.sleep(0.005)


def paths(entries):
    return [entry["path"] for entry in entries]


def shell(command):
    return Call("shell", {"command": command.replace("GIT", GIT)})


def patch(body):
    return Call("apply_patch", {"input": f"*** Begin Patch\n{body}\n*** End Patch"})

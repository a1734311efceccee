"""Starts a child that ignores SIGTERM, and never waits for it."""

import subprocess

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 900"])
    bridge.add_method("parent.use", lambda: child.poll() is None)

"""Starts processes that leave their parent and their session."""

import os

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    os.system("sleep 900 &")
    bridge.add_method("detacher.use", lambda: os.system("setsid sleep 900 &") == 0)

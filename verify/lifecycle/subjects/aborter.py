"""Aborts in a call."""

import os

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    bridge.add_method("aborter.use", lambda: os.abort())

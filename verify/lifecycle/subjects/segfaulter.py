"""Crashes in compiled code, in a call."""

import ctypes

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    bridge.add_method("segfaulter.use", lambda: ctypes.string_at(0))

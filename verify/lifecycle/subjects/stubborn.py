"""Blocks in a call, and for ever in a disposer that catches every exception."""

import time
from contextlib import suppress

from runtime_bridge import hookimpl


def never_end():
    while True:
        with suppress(Exception):
            time.sleep(900)


@hookimpl
def hostd_setup(bridge):
    bridge.defer(never_end)
    bridge.add_method("stubborn.use", lambda: time.sleep(1) is None)

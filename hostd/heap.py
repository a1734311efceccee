"""Keeps the daemon's C heap in one piece.

glibc gives each thread an arena of its own, up to eight a core, and what is freed in one serves no
other. Worker threads come and go and take turns at them, so each arena would grow to the largest
job that any thread has done. Python's threads run one at a time, so they lose nothing by sharing.
"""

import sys

_M_ARENA_MAX = -8


def share_one_arena() -> None:
    """Call it before any thread starts. Unlike MALLOC_ARENA_MAX, it reaches no child."""
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none
            mallopt(_M_ARENA_MAX, 1)

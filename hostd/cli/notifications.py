"""Terminal notifications, for a user who has gone to another window."""

import math
import os

from hostd.client.terminal import fit, one_line

_LONG_TURN = 15.0


def notification(text: str, *, after: float | None = None) -> str:
    """The codes for a desktop notification and the bell. A terminal ignores those that it lacks.

    `after` is how long a turn took, since a short one is not announced.
    """
    threshold = _threshold()
    if threshold == math.inf or (after is not None and after < threshold):
        return ""
    return f"\x1b]9;hostd: {fit(one_line(text[:1000]), 120)}\x07\a"


def _threshold() -> float:
    setting = os.environ.get("HOSTD_NOTIFY_AFTER", "")
    try:
        return float(setting.lower().replace("never", "inf"))
    except ValueError:
        return _LONG_TURN

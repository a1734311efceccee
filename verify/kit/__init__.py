"""What the suites share: a scratch daemon, and measurement of it from outside."""

from .baseline import Baseline
from .daemon import Daemon, scratch_environment
from .errors import NotRun
from .outside import Footprint, alive, descendants, footprint, wait_until
from .source import ARTIFACTS, CHECKOUT, interpreter

__all__ = [
    "ARTIFACTS",
    "CHECKOUT",
    "Baseline",
    "Daemon",
    "Footprint",
    "NotRun",
    "alive",
    "descendants",
    "footprint",
    "interpreter",
    "scratch_environment",
    "wait_until",
]

"""The programs that run as children, so that the daemon never imports numpy, the hub or llama.cpp.

Each reads one job from its first line of input, and writes one JSON report a line.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

OnProgress: TypeAlias = Callable[[int, int], None]
"""Takes the bytes that are done, and their total."""


class Refusal(Exception):
    """The job cannot be done. The message is for the user."""


def read_job() -> Any:
    """Read the job from the first line of stdin."""
    return json.loads(sys.stdin.readline())


def report(**fields: object) -> None:
    """Write one report to the daemon, as a line of JSON."""
    print(json.dumps(fields), flush=True)

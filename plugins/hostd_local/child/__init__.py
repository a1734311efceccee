"""The programs that run as children, so that the daemon never imports numpy, the hub or llama.cpp.

Each reads one job from its first line of input, and writes one JSON report a line.
"""

import json
import sys
import traceback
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


def run_program(main: Callable[[], None]) -> None:
    """Run `main`, and report an exception that it does not expect as a bug."""
    try:
        main()
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        report(bug={"error": f"{type(error).__name__}: {error}", "frames": frames})
        sys.exit(1)

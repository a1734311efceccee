"""Looking at paths, quickly: the gate works out a session's limits afresh at each turn."""

import os
from contextlib import suppress
from pathlib import Path


def exists(path: Path) -> bool:
    text = str(path)
    return "\0" not in text and os.access(text, os.F_OK)


def resolved(path: Path) -> Path:
    """Without links, if it exists. Linux can say so in a tenth of the time of `realpath`."""
    if not exists(path):
        return path
    with suppress(OSError, AttributeError):
        descriptor = os.open(path, os.O_PATH)
        try:
            if os.readlink(f"/proc/self/fd/{descriptor}") == str(path):  # noqa: PTH115
                return path
        finally:
            os.close(descriptor)
    return Path(os.path.realpath(path))

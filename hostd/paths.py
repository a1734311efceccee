"""Questions about paths that never raise, whatever the path holds."""

import os
from pathlib import Path

exists = os.path.exists


def resolved(path: Path) -> Path:
    """Return the path without links if it exists, and otherwise unchanged."""
    return Path(os.path.realpath(path)) if exists(path) else path

"""Tells one installed hostd from another, so that the CLI can notice a daemon left from before."""

import os
import zlib

VERSION = "0.2.0"


def build_id() -> str:
    """A checksum of the size and time of each core source file: a millisecond, and no reading."""
    root = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120 (pathlib is too slow here)
    stamps = [
        f"{name}:{stat.st_size}:{stat.st_mtime_ns}"
        for package in ("hostd", "runtime_bridge")
        for _, _, names, folder in os.fwalk(f"{root}/{package}")
        for name in names
        if name.endswith(".py") and (stat := os.stat(name, dir_fd=folder))
    ]
    return f"{zlib.crc32(' '.join(sorted(stamps)).encode()):08x}"

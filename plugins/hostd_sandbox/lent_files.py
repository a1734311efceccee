"""Writes the files that a command needs for the proxy into its temp folder."""

import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from runtime_bridge import folder_of


def write_all(files: Mapping[Path, bytes]) -> None:
    """Replace each file. Commands can write there, so no link may lead a write elsewhere."""
    for file, data in files.items():
        # A command that has put something in the way only loses the file.
        with suppress(OSError):
            file.parent.mkdir(mode=0o700, exist_ok=True)
            with folder_of(file) as folder:
                draft, flags = f".{secrets.token_hex(8)}", os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as stream:
                    stream.write(data)
                os.replace(draft, file.name, src_dir_fd=folder, dst_dir_fd=folder)

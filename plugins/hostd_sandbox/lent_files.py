"""Writes the files that a command needs for the proxy into its temp folder."""

import os
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path


def write_all(files: Mapping[Path, str]) -> None:
    """Replace each file. Commands can write there, so no link may lead a write elsewhere."""
    for file, text in files.items():
        # A command that has put something in the way only loses the file.
        with suppress(OSError), ExitStack() as opened:
            file.parent.mkdir(mode=0o700, exist_ok=True)
            folder = os.open(file.parent, os.O_DIRECTORY | os.O_NOFOLLOW)
            opened.callback(os.close, folder)
            draft = f".{secrets.token_hex(8)}"
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(os.fsencode(text))
            os.replace(draft, file.name, src_dir_fd=folder, dst_dir_fd=folder)

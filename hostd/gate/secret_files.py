"""Reads the files that commands may show, to tell private keys from the data that looks like them.

A few lines of a key look like those of a certificate. Only the whole file shows what they are.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from runtime_bridge import Effects, Limits
from runtime_bridge.kernel import Stamp, stamp

from ..sessions.key_bodies import other_data_in
from ..sessions.token_shapes import key_lines
from .git_folders import read_bytes
from .project_scan import KEY_FILE

_MAX_KEY_FILES = 200
_MAX_KEY_FILE = 1 << 16
_MAX_WORDS = 64
_MAX_FOLDERS = 4
_WORD = re.compile(r"""'([^'\0]+)'|"([^"\0]+)"|([^\s'"\0<>|;&()=]+)""")


def named_by(effects: Effects, cwd: Path, limits: Limits) -> list[Path]:
    """The files that an action reads, and those that a word of its command may stand for."""
    command = effects.command or ()
    words = [] if isinstance(command, str) else [*command]
    for line in [command] if isinstance(command, str) else command:
        words += (found[found.lastindex or 0] for found in islice(_WORD.finditer(line), _MAX_WORDS))
    home = f"{limits.homes[0]}/" if limits.homes else "~/"
    files, folders = [*effects.reads], [effects.cwd or cwd]
    for word in islice(dict.fromkeys(words), _MAX_WORDS):
        name = home + word[2:] if word.startswith("~/") else word
        for path in [limits.locate(folder / name) for folder in folders]:
            # pathlib raises for a name that is too long.
            if os.path.isfile(path):  # noqa: PTH113
                files.append(path)
            elif len(folders) < _MAX_FOLDERS and os.path.isdir(path):  # noqa: PTH112
                folders.append(path)  # the command may change to it
    # To read a file of the kernel's can block, or take away what it holds.
    files = [file for file in files if not os.path.realpath(file).startswith(("/proc/", "/sys/"))]
    return [file for file in files if os.access(file, os.F_OK) and limits.can_read(file)]


def keys_in(files: Iterable[Path], limits: Limits) -> Iterator[tuple[str, str]]:
    """The private keys in the first of some files, for `Session.hide_secrets`."""
    for file in islice(files, _MAX_KEY_FILES):
        if (lines := _read(file, stamp(file))) and limits.can_read(file):
            yield "private_key", lines


def not_keys_in(files: Iterable[Path], since: float) -> Iterator[str]:
    """The lines of certificates and test data in the first of some files, for `Session.spare`.

    A file written after `since` needs a label, since a command may have saved a part of a key.
    """
    for file in islice(files, _MAX_KEY_FILES):
        with suppress(OSError):
            yield from _read_other_data(file, stamp(file), file.stat().st_mtime < since)


@lru_cache(maxsize=4 * _MAX_KEY_FILES)
def _read_other_data(file: Path, version: Stamp, unlabelled: bool) -> tuple[str, ...]:
    text = read_bytes(file, _MAX_KEY_FILE).decode(errors="replace")
    return tuple(other_data_in(text, unlabelled=unlabelled and not KEY_FILE.fullmatch(file.name)))


@lru_cache(maxsize=4 * _MAX_KEY_FILES)
def _read(file: Path, version: Stamp) -> str:
    data = read_bytes(file, _MAX_KEY_FILE)
    return "\n".join(key_lines(data.decode(errors="replace"))) if b"PRIVATE KEY" in data else ""

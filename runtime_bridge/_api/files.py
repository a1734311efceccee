"""Reads the files that users write, and writes files so that a crash cannot damage them."""

import os
import re
import stat
import tempfile
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import webencodings

from ..protocol.errors import HostError

MAX_TEXT_FILE = 4 << 20

_TOO_LARGE = f"it may not be larger than {MAX_TEXT_FILE >> 20} MiB"

Stamp = tuple[int, int, int] | None


def stamp(path: Path) -> Stamp:
    """Return a value that changes whenever the file is saved, replaced or removed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_text(path: Path) -> str:
    """Return the text of a file that a user wrote, or an empty string if it does not exist."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_FILE + 1)
        if len(data) > MAX_TEXT_FILE:
            raise invalid(path, _TOO_LARGE)
        text: str = webencodings.decode(data, "utf-8", "strict")[0]
        return text
    except FileNotFoundError:
        return ""
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
        raise invalid(path, cause, errno=error.errno) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise invalid(path, f"line {line} is not UTF-8; save the file as UTF-8") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse TOML. A text that `read_text` could not read back is refused too."""
    if len(_encoded(text, path)) > MAX_TEXT_FILE:
        raise invalid(path, _TOO_LARGE)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        last_line = f"at line {len(text.splitlines())}, the end of the file"
        cause = str(error).replace("at end of document", last_line)
        raise invalid(path, cause + _lookalike(text, cause)) from None
    except RecursionError:
        raise invalid(path, "it is nested too deeply") from None


def _lookalike(text: str, cause: str) -> str:
    """Name the non-ASCII character at a syntax error, as in text pasted from a web page."""
    if not (place := re.search(r"at line (\d+), column (\d+)\)$", cause)):
        return ""
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    name = "" if found.isascii() else unicodedata.name(found, "").lower()
    return f": that character is a {name}" if name else ""


def invalid(path: Path, cause: str, **details: Any) -> HostError:
    """Return the error for a file whose content is invalid."""
    return HostError(f"{path}: {cause}", kind="invalid_config", **details)


def ensure_format(what: object, stored: object, known: int) -> None:
    """Raise if data was stored by a newer hostd, before it is misread or overwritten."""
    if stored is not None and str(stored) not in map(str, range(1, known + 1)):
        raise HostError(
            f"{what} has format {stored!s:.20}, and this hostd reads format {known}."
            " Upgrade hostd to use it.",
            kind="unsupported_format",
        )


def write_atomically(path: Path, text: str, mode: int | None = None) -> None:
    """Replace a file in one step. It keeps its mode unless one is given; symlinks are followed."""
    path = path.resolve()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if mode is None:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                os.fchmod(descriptor, mode)
                file.write(_encoded(text, path))
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync_folder(path.parent)
    except OSError as error:
        raise storage_error(path, error) from None


def _encoded(text: str, path: Path) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        found = f"U+{ord(text[error.start]):04X}"
        raise invalid(path, f"the new text has {found}, which is not valid Unicode") from None


def sync_folder(folder: Path) -> None:
    """Flush a folder to disk, so that a new or renamed file in it survives a crash."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def storage_error(path: Path, error: OSError) -> HostError:
    """Return the error for a file that could not be written."""
    return HostError(
        f"Cannot write {path}: {error.strerror}. The existing data was not changed."
        " Free some disk space or fix the permissions, and try again.",
        kind="storage",
    )

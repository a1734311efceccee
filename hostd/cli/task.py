"""Puts a turn's input together from the command line, piped text and image files."""

from __future__ import annotations

import binascii
import os
import re
import select
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import webencodings

from hostd.client import UsageError
from hostd.client.terminal import warn

if TYPE_CHECKING:
    from hostd.client.types import ImagePart, Input

MAX_PIPED = 8 << 20
MAX_IMAGE = 20 << 20
_EXPLAIN_AFTER = 1.0
_GIVE_UP_AFTER = 5.0
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def gather(words: Sequence[str], images: Sequence[str] = (), *, attended: bool) -> Input:
    """Build a turn's input. With `attended`, a user is watching, so wait for stdin indefinitely."""
    task = os.fsencode(" ".join(word for word in words if word != "-")).decode(errors="replace")
    pictures = [read_image(name) for name in images]
    piped = ""
    if "-" in words or not sys.stdin.isatty():
        optional = bool(task) and "-" not in words and not attended
        piped = decode(read_pipe(sys.stdin.fileno(), _GIVE_UP_AFTER if optional else None))
    if task.strip() and piped.strip():
        task = f"{task}\n\n<stdin>\n{piped.rstrip()}\n</stdin>"
    elif not (task := task.strip() or piped.strip()):
        raise UsageError('Give a task, as in `hostd run "fix the failing test"`, or pipe one in.')
    return [{"type": "text", "text": task}, *pictures] if pictures else task


def read_pipe(descriptor: int, give_up_after: float | None = None) -> bytes:
    """Read to the end. Only a silent pipe that is no command's output is ever given up on.

    Programs that start other programs often leave them a stdin that is open and never used.
    """
    data = bytearray()
    explained = os.isatty(descriptor)
    if give_up_after is not None and _is_unused(descriptor, give_up_after):
        warn(
            f"Continuing without stdin, which was silent for {give_up_after:g} s. "
            "Add `-` to wait for it, or `</dev/null` not to."
        )
        return b""
    while len(data) <= MAX_PIPED:
        if not explained and not _readable(descriptor, _EXPLAIN_AFTER):
            warn("Waiting for piped input to end. If there is none, add `</dev/null`.")
            explained = True
        _readable(descriptor, None)  # the caller may have left it non-blocking
        if not (chunk := os.read(descriptor, 1 << 20)):
            return bytes(data)
        data += chunk
    raise UsageError(
        f"The piped input is over {MAX_PIPED >> 20} MiB. Save it, and name the file in the task."
    )


def decode(data: bytes) -> str:
    """Turn piped bytes into text. Raises `UsageError` for binary data."""
    text: str = webencodings.decode(data, "utf-8")[0]
    if "\0" in text:
        raise UsageError("The piped input is not text. Attach a picture with `--image FILE`.")
    return text


def _is_unused(descriptor: int, within: float) -> bool:
    if _readable(descriptor, within) or _is_a_commands_output(descriptor):
        return False
    return not _readable(descriptor, 0)  # the command may have ended just now


def _is_a_commands_output(descriptor: int) -> bool:
    """Whether a process has this pipe as its stdout, as `make test` has in `make test | hostd`."""
    if not (stat.S_ISFIFO(os.fstat(descriptor).st_mode) and os.path.isdir("/proc/self/fd")):
        return False
    pipe = os.readlink(f"/proc/self/fd/{descriptor}")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has ended, or is another user's
            if os.readlink(f"/proc/{pid}/fd/1") == pipe:
                return True
    return False


def _readable(descriptor: int, within: float | None) -> bool:
    return bool(select.select([descriptor], [], [], within)[0])


def read_image(path: str | os.PathLike[str]) -> ImagePart:
    """Read an image file as a part of a turn's input."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_IMAGE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_IMAGE:
        raise UsageError(f"{path} is over {MAX_IMAGE >> 20} MiB. Scale it down.")
    for media_type, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data):
            encoded = binascii.b2a_base64(data, newline=False).decode()
            return {"type": "image", "media_type": media_type, "data": encoded}
    raise UsageError(f"{path} is not a PNG, JPEG, GIF or WebP image.")

"""File access for the tools that run inside the Host, without a sandbox.

A background command can replace a folder with a link at any moment. So after a path is resolved and
checked, it is opened one folder at a time, without following links.
"""

import json
import os
import re
import stat
import unicodedata
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from runtime_bridge import HostError, InvalidArguments, Limits, ToolContext, folder_of

MIB = 1024 * 1024
_MAX_NEIGHBOURS = 5_000

FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
LINE_CUT_MARKER = "[... the line goes on ...]\n"
"""The gate recognizes this marker, and masks the parts of a secret on either side of it."""


def check_os_string(text: str, what: str) -> None:
    """Reject a string that is valid in JSON but cannot be passed to a system call."""
    try:
        if b"\0" in os.fsencode(text):
            raise InvalidArguments(f"The {what} contains a NUL character. Remove it.")
    except UnicodeEncodeError:
        raise InvalidArguments(f"The {what} is not valid Unicode.") from None


def resolve(cwd: Path, name: str | Path) -> Path:
    """Return the real, absolute path of `name`. Unlike `Path.resolve`, allow a link loop."""
    check_os_string(str(name), "path")
    return Path(os.path.realpath(cwd / name))


def absolute(limits: Limits, cwd: Path, name: str | Path) -> Path:
    """Return `name` from `cwd`, or from the home if it starts with `~/`, as a shell reads it."""
    check_os_string(str(name), "path")
    if not str(name).startswith("~/"):
        return cwd / name
    return (limits.homes[0] if limits.homes else Path.home()).joinpath(*Path(name).parts[1:])


def locate(context: ToolContext, name: str | Path) -> Path:
    """Resolve `name` to the file that the session's commands would see under it."""
    return resolve_within(context.limits, context.cwd, name)


def resolve_within(limits: Limits, cwd: Path, name: str | Path) -> Path:
    """As `resolve`, but with the /tmp that commands have under these limits."""
    path = resolve(cwd, limits.locate(absolute(limits, cwd, name)))
    located = limits.locate(path)  # a link or `..` may have led into /tmp
    return path if located == path else resolve(cwd, located)


def near_name(path: Path) -> str:
    """Suggest a neighbour of a missing file, as a sentence. Unusual characters are spelled out."""
    try:
        names = [entry.name for entry in islice(path.parent.iterdir(), _MAX_NEIGHBOURS)]
    except OSError:
        return ""
    folded = {unicodedata.normalize("NFKC", name).casefold(): name for name in names}
    wanted = unicodedata.normalize("NFKC", path.name).casefold()
    if not (near := [wanted] if wanted in folded else get_close_matches(wanted, folded, 1, 0.8)):
        return ""
    name = folded[near[0]]
    spelled = "" if name.isascii() else f" In JSON that is {json.dumps(name)}."
    return f" Did you mean {name}?{spelled}"


def check_readable(path: Path, limits: Limits) -> None:
    """Raise `HostError` unless the sandbox's limits allow reading `path`."""
    try:
        allowed = limits.can_read(path)
    except RuntimeError:  # how pathlib reports a loop before Python 3.13
        raise HostError(f"{path} is a loop of symbolic links.") from None
    # Commands see only their own processes there. These tools would see the daemon's environment.
    of_a_process = re.match(r"/proc/\d", os.path.realpath(path))
    if not allowed or (of_a_process and limits.mode != "danger-full-access"):
        raise HostError(f"The sandbox does not allow reading {path}.", kind="outside_limits")


def read_file(path: Path, max_bytes: int) -> bytes:
    """Read a regular file at a resolved path. A FIFO or a device is refused without waiting."""
    try:
        with folder_of(path) as folder:
            descriptor = os.open(path.name or ".", FILE_FLAGS, dir_fd=folder)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise HostError(f"{path} is not a regular file.")
            with open(descriptor, "rb", closefd=False) as file:
                content = file.read(max_bytes + 1)
        finally:
            os.close(descriptor)
    except OSError as error:
        hint = near_name(path) if isinstance(error, FileNotFoundError) else ""
        raise HostError(f"Cannot read {path}: {error.strerror}.{hint}") from None
    if len(content) > max_bytes:
        raise HostError(
            f"{path} is larger than this tool's limit of {max_bytes / MIB:g} MiB. "
            "Work on it with a shell command.",
            kind="too_large",
        )
    return content

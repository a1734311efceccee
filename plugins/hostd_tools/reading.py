"""`read_file`: a text file, or a range of it, with line numbers."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio.to_thread
import webencodings
from pydantic import Field

from runtime_bridge import Effects, HostError, InvalidArguments, ToolContext

from .files import LINE_CUT_MARKER, MIB, check_readable, locate, read_file

MAX_BYTES = 16 * MIB
DEFAULT_LINES = 2_000
MAX_LINE = 2_000

_FOOTER_ROOM = 100
_KEY_BLOCK = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[^-]++|-(?!----))*+"
    r"(?:-----END [A-Z ]{1,40}-----)?"
)
_LEADING_MASK = re.compile(r"\[masked:[^\]]+\]")


def inspect_read(context: ToolContext, path: str, **_: object) -> Effects:
    """Tell the gate which file the call reads."""
    return Effects(reads=(_shown(context, path),))


async def read_lines(
    context: ToolContext,
    path: str,
    offset: Annotated[int | None, Field(ge=0, description="The first line, from 1.")] = None,
    limit: Annotated[int | None, Field(ge=1, description="How many lines.")] = None,
) -> str:
    """Read a text file. Each line starts with its number and a tab, which are not part of it."""
    file = _shown(context, path)
    check_readable(file, context.limits)
    room = context.output_limit - _FOOTER_ROOM
    first, count = offset or 1, limit or DEFAULT_LINES
    return await anyio.to_thread.run_sync(_page, file, first, count, room, context.mask)


def _shown(context: ToolContext, path: str) -> Path:
    """The file itself, or the copy without tokens that commands see in its place."""
    file, limits = locate(context, path), context.limits
    return next((shown for name, shown in limits.settings if locate(context, name) == file), file)


def _page(file: Path, first: int, count: int, room: int, mask: Callable[[str], str]) -> str:
    """As many whole lines as fit, so that the gate never cuts out the middle."""
    if os.path.isdir(file):  # noqa: PTH112 (pathlib raises for a name that is too long)
        raise HostError(f"{file} is a folder. List it with a command.")
    text = webencodings.decode(read_file(file, MAX_BYTES), "utf-8")[0]
    if "\0" in text:
        raise HostError(f"{file} is not text. If it is a picture, use view_image.")
    if not text:
        return "[the file is empty]"
    text = _KEY_BLOCK.sub(partial(_masked_key, mask), re.sub(r"\r\n?", "\n", text))
    lines = text.removesuffix("\n").split("\n")
    if first > len(lines):
        raise InvalidArguments(f"The offset is past the end: the last line is {len(lines)}.")
    width = min(MAX_LINE, room // 2)
    shown: list[str] = []
    for number, line in enumerate(lines[first - 1 : first - 1 + count], first):
        cut = LINE_CUT_MARKER if len(line) > width else ""
        row = f"{number}\t{line[:width]}\n{cut}"
        if (room := room - len(row)) < 0:
            break
        shown.append(row)
    if (last := first + len(shown) - 1) < len(lines):
        shown.append(f"[lines {first}-{last} of {len(lines)}; offset {last + 1} goes on]")
    return "".join(shown)


def _masked_key(mask: Callable[[str], str], block: re.Match[str]) -> str:
    """Mask a key on each of its lines, since the part on one page may have no known shape."""
    masked = mask(block[0])
    if not (leading := _LEADING_MASK.match(masked)):
        return block[0]
    return f"{leading[0]}\n" * (block[0].count("\n") - masked.count("\n")) + masked

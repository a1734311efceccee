"""`read_file`: a text file, or a range of it, with line numbers."""

import os
import re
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


def inspect_read(context: ToolContext, path: str, **_: object) -> Effects:
    """Tell the gate which file the call reads."""
    return Effects(reads=(locate(context, path),))


async def read_lines(
    context: ToolContext,
    path: str,
    offset: Annotated[int | None, Field(ge=0, description="The first line, from 1.")] = None,
    limit: Annotated[int | None, Field(ge=1, description="How many lines.")] = None,
) -> str:
    """Read a text file. Each line starts with its number and a tab, which are not part of it."""
    file = locate(context, path)
    check_readable(file, context.limits)
    room = context.output_limit - _FOOTER_ROOM
    return await anyio.to_thread.run_sync(_page, file, offset or 1, limit or DEFAULT_LINES, room)


def _page(file: Path, first: int, count: int, room: int) -> str:
    """As many whole lines as fit, so that the gate never cuts out the middle."""
    if os.path.isdir(file):  # noqa: PTH112 (pathlib raises for a name that is too long)
        raise HostError(f"{file} is a folder. List it with a command.")
    text = webencodings.decode(read_file(file, MAX_BYTES), "utf-8")[0]
    if "\0" in text:
        raise HostError(f"{file} is not text. If it is a picture, use view_image.")
    if not text:
        return "[the file is empty]"
    lines = re.sub(r"\r\n?", "\n", text).removesuffix("\n").split("\n")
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

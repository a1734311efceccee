"""Reads and writes JSON lines of many megabytes in steps, so that no other client waits long."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import anyio.to_thread
from pydantic_core import from_json

from ..slices import end_slice, sliced
from ..text_in_pieces import TextInPieces
from ..wire import decode_line, encode_line, values_in

_CHARACTERS_AT_ONCE = 256 << 10
_BYTES_AT_ONCE = 4 << 20
_ITEMS_AT_ONCE = 200


async def decode_long(line: bytes) -> Any:
    """As `decode_line`, with a faster parser for the lines on which the two agree."""
    with suppress(ValueError):
        await end_slice()
        message = from_json(line, allow_inf_nan=False)
        await end_slice()
        async for value in sliced(values_in(message)):
            if isinstance(value, float) and math.isinf(value):
                break
        else:
            return message
    return decode_line(line)


async def encode_result(request_id: object, result: object) -> bytes:
    """A response, in which each long text or list is encoded piece by piece."""
    response = {"jsonrpc": "2.0", "result": result, "id": request_id}
    pieces = [*[piece async for piece in sliced(_pieces(response))], b"\n"]
    if sum(map(len, pieces)) > _BYTES_AT_ONCE:  # joining bytes releases the GIL
        return await anyio.to_thread.run_sync(b"".join, pieces)
    return b"".join(pieces)


def _pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, dict) and value:
        for number, (name, item) in enumerate(value.items()):
            yield (b"," if number else b"{") + encode_line(str(name))[:-1] + b":"
            yield from _pieces(item)
        yield b"}"
    elif isinstance(value, list) and value:
        for start in range(0, len(value), _ITEMS_AT_ONCE):
            yield b"," if start else b"["
            yield from _items(value[start : start + _ITEMS_AT_ONCE])
        yield b"]"
    elif isinstance(value, str | TextInPieces):
        yield b'"'
        for text in [value] if isinstance(value, str) else value.pieces:
            for start in range(0, len(text), _CHARACTERS_AT_ONCE):
                yield encode_line(text[start : start + _CHARACTERS_AT_ONCE])[1:-2]
        yield b'"'
    else:
        yield encode_line(value)[:-1]


def _items(items: list[object]) -> Iterator[bytes]:
    if sum(len(each) for each in values_in(items) if isinstance(each, str)) <= _CHARACTERS_AT_ONCE:
        yield encode_line(items)[1:-2]
        return
    for number, item in enumerate(items):
        yield b"," * bool(number)
        yield from _pieces(item)

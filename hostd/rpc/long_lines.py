"""Reads and writes JSON lines of many megabytes in steps, so that no other client waits long."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ..slices import sliced
from ..wire import decode_line, encode_line, values_in

_CHARACTERS_AT_ONCE = 256 << 10
_ITEMS_AT_ONCE = 200


async def decode_long(line: bytes) -> Any:
    """As `decode_line`, with a faster parser for the lines on which the two agree."""
    with suppress(ValueError):
        message = from_json(line, allow_inf_nan=False)
        async for value in sliced(values_in(message)):
            if isinstance(value, float) and math.isinf(value):
                break
        else:
            return message
    return decode_line(line)


async def encode_result(request_id: object, result: Mapping[str, Any]) -> bytes:
    """A response, in which a long text or list at the result's top is encoded piece by piece."""
    pieces = [piece async for piece in sliced(_fields(result))]
    head = b'{"jsonrpc":"2.0","result":{'
    return b"".join([head, *pieces, b'},"id":', encode_line(request_id)[:-1], b"}\n"])


def _fields(result: Mapping[str, Any]) -> Iterator[bytes]:
    for number, (name, value) in enumerate(result.items()):
        yield b"," * bool(number) + encode_line(name)[:-1] + b":"
        if isinstance(value, str):
            yield from _in_pieces(value, _CHARACTERS_AT_ONCE, b'""', b"")
        elif isinstance(value, list):
            yield from _in_pieces(value, _ITEMS_AT_ONCE, b"[]", b",")
        else:
            yield encode_line(value)[:-1]


def _in_pieces(value: str | list[Any], size: int, ends: bytes, between: bytes) -> Iterator[bytes]:
    yield ends[:1]
    for start in range(0, len(value), size):
        yield between * bool(start) + encode_line(value[start : start + size])[1:-2]
    yield ends[1:]

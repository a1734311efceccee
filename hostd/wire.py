"""One JSON text a line: the encoding of both the socket and the logs."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NoReturn

from pydantic_core import to_json, to_jsonable_python


def now() -> str:
    """The current time, as events and records spell it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):  # which could be read, but never written again
        raise ValueError("a number is too large")
    return number


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=to_jsonable_python
).encode
_decode = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite).decode


def encode_line(value: object) -> bytes:
    """Raises `ValueError` or `TypeError` for what is not JSON."""
    try:
        line = to_json(value)
    except ValueError:  # a lone surrogate, which becomes its escape; or deep nesting
        line = _encode(value).encode(errors="backslashreplace")
    if b"NaN" in line or b"Infinity" in line:
        decode_line(line)  # refuses them, unless they are in a string
    if b"\xe2" in line:  # some line readers, Node's among them, also split at these two
        line = line.replace("\u2028".encode(), rb"\u2028").replace("\u2029".encode(), rb"\u2029")
    return line + b"\n"


def nests_deeper(value: dict[str, Any] | list[Any], limit: int) -> bool:
    """What can just be decoded may be too deep for all that walks it later."""
    level = [value]
    for _ in range(limit):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in inner for item in each if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def values_in(value: object) -> Iterator[object]:
    """The texts, numbers and constants in a JSON value, at any depth and in no order."""
    left = [value]
    while left:
        if isinstance(value := left.pop(), str):
            yield value
        elif isinstance(value, Mapping):
            left += value.values()
        elif isinstance(value, list | tuple):
            left += value
        else:
            yield value


def decode_line(line: bytes | str) -> Any:
    """Raises `ValueError` for anything but JSON in UTF-8."""
    try:
        return _decode(line if isinstance(line, str) else line.decode().removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("nested too deeply") from None

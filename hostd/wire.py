"""One JSON text a line: the encoding of both the socket and the logs."""

import json
import math
from typing import Any, NoReturn

from pydantic_core import to_jsonable_python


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
    # Some line readers, Node's among them, also split at these two characters.
    text = _encode(value).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
    return text.encode(errors="backslashreplace") + b"\n"  # a lone surrogate becomes its escape


def nests_deeper(value: dict[str, Any] | list[Any], limit: int) -> bool:
    """What can just be decoded may be too deep for all that walks it later."""
    level = [value]
    for _ in range(limit):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in inner for item in each if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def decode_line(line: bytes | str) -> Any:
    """Raises `ValueError` for anything but JSON in UTF-8."""
    try:
        return _decode(line if isinstance(line, str) else line.decode().removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("nested too deeply") from None

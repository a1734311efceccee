"""One JSON text a line: the encoding of both the socket and the logs."""

import json
from typing import Any, NoReturn

from pydantic_core import to_jsonable_python


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=to_jsonable_python
).encode
_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def encode_line(value: object) -> bytes:
    # Some line readers, Node's among them, also split at these two characters.
    text = _encode(value).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
    return text.encode(errors="backslashreplace") + b"\n"  # a lone surrogate becomes its escape


def decode_line(line: bytes | str) -> Any:
    """Raises `ValueError` for anything but JSON in UTF-8."""
    try:
        return _decode(line if isinstance(line, str) else line.decode().removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("nested too deeply") from None

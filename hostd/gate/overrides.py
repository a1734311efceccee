"""Finds where a request asks its server to use another method or path than its first line has."""

import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NoReturn
from urllib.parse import unquote_plus

import anyio.lowlevel

from ..policy.requests import UNKNOWN_METHOD

Headers = Mapping[str, Sequence[str]]
"""The values of each header, by its name in lower case."""

_METHOD_HEADERS = """
    x-http-method-override x-http-method x-method-override x-original-method x-forwarded-method
""".split()  # noqa: SIM905
_PATH_HEADER = re.compile(
    r"(x-)?((envoy-)?original|rewrite|rewritten|forwarded|override|replaced)-(ur[li]|path)"
    r"|x-http-(destinationurl|path-override|url-override)"
)
_PIECE = 1 << 16
_OVERLAP = 256


def _spellings(word: str, escape: str) -> str:
    """A pattern for a word in which any letter may be written as `escape` and its code."""
    return "".join(f"(?:{re.escape(each)}|{escape}{ord(each):02x})" for each in word)


# PHP drops the spaces before a field's name, and reads a dot in it as an underscore.
_QUERY_FIELD = re.compile(
    rf"(?ai)(?:[&;+ ]|%20)(?:[_.]|%5f|%2e){_spellings('method', '%')}(?:=|\[|%5b)"
)
_PART_FIELD = re.compile(r"""(?ai);\s*name\*?=["']?(?:utf-8'')?[_.]method\b""")
_JSON_FIELD = re.compile(r'(?ai)[^\\]"' + _spellings("_method", r"\\u00") + '"')
_FIELDS = {
    _QUERY_FIELD: re.compile(r"^$|^;|x-www-form-urlencoded"),
    _PART_FIELD: re.compile(r"multipart/"),
    _JSON_FIELD: re.compile(r"[/+]json"),
}
"""How the field `_method` starts, and the content types in which it does so."""
_VALUES = {
    _QUERY_FIELD: re.compile(r"(?<==)([^&;]{0,99})(?![^&;])"),
    _PART_FIELD: re.compile(r'"?\r\n(?:[^\r\n]{1,200}\r\n){0,5}\r\n([^\r\n]{0,99})\r\n'),
}


def path_header(headers: Headers) -> str | None:
    """The name of a header by which a gateway tells a server to use another path, if any."""
    return next(filter(_PATH_HEADER.fullmatch, headers), None)


def methods_in_head(headers: Headers, query: str) -> list[str]:
    """The methods that the headers and the query name."""
    values = [value for name in _METHOD_HEADERS for value in headers.get(name, ())]
    in_query = _in_form(_QUERY_FIELD, f"&{query}")
    named = [each for value in values for each in value.split(",")]
    return named + ([UNKNOWN_METHOD] if in_query is None else in_query)


def is_form(headers: Headers) -> bool:
    """Whether a server may read the body as a form."""
    return any(field in _VALUES for field in _fields(headers))


def body_may_name_method(headers: Headers) -> bool:
    """Whether the body of a POST is of a kind in which servers look for `_method`."""
    return bool(_fields(headers))


def methods_in_body(headers: Headers, body: bytes | None) -> list[str] | None:
    """The methods that a form or JSON names. None if it cannot be read, and needs a `BodyCheck`."""
    if body is None or _coding(headers):
        return None
    text, methods = "&" + _text(body), []
    for field in (each for each in _fields(headers) if each.search(text)):
        if (found := _in_form(field, text) if field in _VALUES else _in_json(body)) is None:
            return None
        methods += found
    return methods


class BodyCheck:
    """Refuses a body that could not be read beforehand, once a field `_method` shows in it."""

    def __init__(self, headers: Headers, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse
        self._coding = _coding(headers)
        self._zlib = zlib.decompressobj(32 + zlib.MAX_WBITS)
        self._fields = _fields(headers)
        self._last = "&"

    async def __call__(self, chunk: bytes) -> None:
        for piece in self._decoded(chunk) if self._coding else [chunk]:
            text = self._last + _text(piece)
            if any(field.search(text) for field in self._fields):
                self._refuse(
                    "Its body has a field _method that hostd cannot judge, since the body is over"
                    " 1 MiB, compressed or malformed. Send the request with the method it means."
                )
            self._last = text[-_OVERLAP:]
            await anyio.lowlevel.checkpoint()

    def _decoded(self, data: bytes) -> Iterator[bytes]:
        try:
            while piece := self._zlib.decompress(data, _PIECE):
                yield piece
                data = self._zlib.unconsumed_tail
            if self._coding in ("gzip", "x-gzip", "deflate") and not self._zlib.unused_data:
                return
        except zlib.error:
            pass
        self._refuse("hostd cannot decompress its body. Send it as gzip, or uncompressed.")


def _in_form(field: re.Pattern[str], text: str) -> list[str] | None:
    values = [_VALUES[field].match(text, start.end()) for start in field.finditer(text)]
    return [unquote_plus(value[1]) for value in values if value] if all(values) else None


def _in_json(body: bytes) -> list[str] | None:
    try:
        document = json.loads(body, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None
    pairs = document if isinstance(document, tuple) else ()
    values = [value for key, value in pairs if key.lower() == "_method"]
    return values if all(isinstance(value, str) for value in values) else None


def _fields(headers: Headers) -> list[re.Pattern[str]]:
    content_type = _value(headers, "content-type")
    return [field for field, types in _FIELDS.items() if types.search(content_type)]


def _text(data: bytes) -> str:
    """Without zeros, so that a field is also found in UTF-16."""
    return data.replace(b"\0", b"").decode("latin-1")


def _coding(headers: Headers) -> str:
    return _value(headers, "content-encoding").removeprefix("identity")


def _value(headers: Headers, name: str) -> str:
    return ",".join(headers.get(name, ())).lower()

"""Reads a harness's own files, which hold its login and its settings."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from runtime_bridge import HostError

Document: TypeAlias = dict[str, Any]
Keys: TypeAlias = tuple[str, ...]

MAX_DOCUMENT = 64 << 20

_STRING = r'("(?:\\.|[^"\\])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*["']?([^\s"']*)""")


def read_document(file: Path) -> Document:
    """Return what a file holds, or nothing if it does not exist."""
    try:
        if not file.is_file():
            return {}
        with file.open("rb") as opened:
            data = opened.read(MAX_DOCUMENT + 1)
    except OSError as error:
        raise HostError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_DOCUMENT:
        raise HostError(f"{file} is larger than {MAX_DOCUMENT >> 20} MiB.")
    text = data.decode("utf-8-sig", errors="replace")
    if file.name == ".env":
        return dict(_ASSIGNMENT.findall(text))
    return _parse_yaml(text, file) if file.suffix == ".yaml" else parse_json(text, str(file))


def parse_json(text: str, origin: str) -> Document:
    """Parse a JSON object, which may have comments and trailing commas."""
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    try:
        return _as_document(json.loads(text) if text.strip() else {}, origin)
    except json.JSONDecodeError as error:
        raise _invalid(origin, f"line {error.lineno}: {error.msg}") from None
    except RecursionError:
        raise _invalid(origin, "it is nested too deeply") from None


def merged(under: Document, over: Document) -> Document:
    """Return both documents as one. Where they differ, `over` wins."""
    both = (k for k in over if isinstance(under.get(k), dict) and isinstance(over[k], dict))
    return under | over | {key: merged(under[key], over[key]) for key in both}


def texts(document: Document, above: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Yield each string in a document's nested objects, with the keys that lead to it."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from texts(value, (*above, str(key)))
        elif isinstance(value, str):
            yield (*above, str(key)), value


def with_texts(
    document: Document, change: Callable[[Keys, str], str], above: Keys = ()
) -> Document:
    """Return a copy in which each of those strings has passed through `change`."""
    copy = dict(document)
    for key, value in document.items():
        if isinstance(value, dict):
            copy[key] = with_texts(value, change, (*above, key))
        elif isinstance(value, str):
            copy[key] = change((*above, key), value)
    return copy


def _parse_yaml(text: str, file: Path) -> Document:
    import yaml

    try:
        return _as_document(yaml.safe_load(text) or {}, str(file))
    except (yaml.YAMLError, RecursionError):  # the error would quote a secret
        raise _invalid(str(file), "it is not valid YAML") from None


def _as_document(value: object, origin: str) -> Document:
    if not isinstance(value, dict):
        raise _invalid(origin, "it must hold an object")
    return value


def _invalid(origin: str, cause: str) -> HostError:
    return HostError(f"Cannot use {origin}: {cause}. Fix or remove it.", kind="invalid_config")

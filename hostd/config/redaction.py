"""Hides whatever may be a secret before configuration is shown to a client."""

import math
import re
from typing import Any

HIDDEN = "<hidden>"

_SECRET_TABLES = frozenset(
    {"env", "set", "headers", "http_headers", "query_params", "credentials", "secrets"}
)
_WORD = r"(?:keys?|token|secrets?|password|passwd|credentials?|(?<![a-z])(?:pat|auth))"
_SECRET_NAME = re.compile(rf"(?ix) (?: {_WORD} | authorization ) $")
_SECRET_IN_TEXT = re.compile(
    rf"""(?ix)
    (?P<keep> :// ) [^/\s@]+ (?=@)
    | (?P<header> (?: authorization | cookie ) :\s* ) [^\n]+
    | (?P<flag> {_WORD} (?: = | :\s* (?: bearer\s+ )? ) | bearer\s+ | [?&][\w-]+= ) [^&\s]+
    | (?P<option> --[\w-]{{0,64}} {_WORD} \s+ ) \S+
    """
)


def redacted(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        if name in _SECRET_TABLES:
            return dict.fromkeys(value, HIDDEN)
        return {key: redacted(item, key) for key, item in value.items()}
    if isinstance(value, list):  # in a command line, a flag names the word after it
        flags = [name, *(word if str(word).startswith("-") else name for word in value)]
        return [redacted(item, flag) for item, flag in zip(value, flags, strict=False)]
    if _SECRET_NAME.search(name) and name != "env_key" and type(value) in (str, int):
        return HIDDEN
    if isinstance(value, str):
        return _SECRET_IN_TEXT.sub(lambda hit: hit[hit.lastgroup or 0] + HIDDEN, value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

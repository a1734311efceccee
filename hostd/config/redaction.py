"""Hides whatever may be a secret before configuration is shown to a client."""

import re
from typing import Any

HIDDEN = "<hidden>"

_SECRET_TABLES = frozenset({"env", "headers", "http_headers", "query_params"})
_SECRET_NAME = re.compile(r"(key|token|secret|password|passwd|authorization|credentials?)$", re.I)
_SECRET_IN_TEXT = re.compile(
    r"""(?ix)
    (?P<keep> :// ) [^/\s@]+ (?=@)
    | (?P<flag> (?: key | token | secret | password ) (?: = | :\s* ) | bearer\s+ | [?&][\w-]+= )
      [^&\s]+
    | (?P<option> --[\w-]*(?: key | token | secret | password )\s+ ) \S+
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
    if isinstance(value, str):
        if _SECRET_NAME.search(name) and name != "env_key":
            return HIDDEN
        return _SECRET_IN_TEXT.sub(lambda hit: hit[hit.lastgroup or 0] + HIDDEN, value)
    return value

"""Hides whatever may be a secret before configuration is shown to a client."""

import math
import re
from typing import Any

HIDDEN = "<hidden>"

_SECRET_TABLES = frozenset(
    {"env", "set", "headers", "http_headers", "query_params", "credentials", "secrets"}
)
_WORD = r"(?:keys?|token|secrets?|pass(?:word|wd|phrase)|credentials?|(?<![a-z])(?:pat|auth|pwd))"
_SECRET_NAME = re.compile(rf"(?ix) (?: {_WORD} | authorization | cookie | [_-]pass ) $")
_SECRET_IN_TEXT = re.compile(
    rf"""(?ix)
    (?P<keep> :// ) [^/\s@]+ (?=@)
    | (?P<header> (?: authorization | cookie ) :\s* ) [^\n]+
    | (?P<login> (?<!\S) (?: -u | --user ) [\s=] [^\s:]+ : ) \S+
    | (?P<dsn> (?<!\S) \w+ : ) [^\s@]+ (?= @ (?: tcp | unix ) \( )
    | (?P<flag> (?: {_WORD} | [_-]pass ) (?: = | :\s* (?: bearer\s+ )? )
        | bearer\s+ | [?&][\w-]+= ) [^&\s]+
    | (?P<option> --[\w-]{{0,64}} (?: {_WORD} | (?<=-)pass ) \s+ ) \S+
    """
)
_COMMAND_LINES = frozenset({"args", "command", "notify"})
_URL = re.compile(r"(://[^/\s]*)(\S*)")
_PIECE = re.compile(r"[^/\s]+")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")


def redacted(value: Any, name: str = "") -> Any:
    """A copy of a setting, with `HIDDEN` in place of each secret. `name` is its key."""
    if isinstance(value, dict):
        if name in _SECRET_TABLES:
            return dict.fromkeys(value, HIDDEN)
        return {key: redacted(item, key) for key, item in value.items()}
    if isinstance(value, list):  # in a command line, a flag names the word after it
        flags = [name, *(word if str(word).startswith("-") else name for word in value)]
        return [redacted(item, flag) for item, flag in zip(value, flags, strict=False)]
    if _SECRET_NAME.search(name) and name != "env_key" and type(value) in (str, int):
        return HIDDEN
    if isinstance(value, str) and name in ("-u", "--user"):
        value = re.sub(r":(?!//).+", f":{HIDDEN}", value)
    if isinstance(value, str):
        value = _SECRET_IN_TEXT.sub(lambda hit: hit[hit.lastgroup or 0] + HIDDEN, value)
        is_argument = name in _COMMAND_LINES or name.startswith("-")
        if is_argument and not value.startswith(("/", "~", ".")):
            return _without_tokens(value)
        return _URL.sub(lambda url: url[1] + _without_tokens(url[2]), value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _without_tokens(text: str) -> str:
    """Hide each word, or segment of a path, that looks like a random value."""
    return _PIECE.sub(lambda piece: HIDDEN if _looks_random(piece[0]) else piece[0], text)


def _looks_random(word: str) -> bool:
    return bool(_UUID.search(word)) or any(
        not run.isalpha() or (not run.isupper() and sum(map(str.isupper, run)) > len(run) / 4)
        for run in _LONG_RUN.findall(word)
    )

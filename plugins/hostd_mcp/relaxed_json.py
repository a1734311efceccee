"""Reads JSON as people write it: with comments, trailing commas, single quotes and bare keys.

The text is rewritten to strict JSON with the same lines, so an error names the line of the
original. The JSON5 libraries either need a compiler or take a minute for a file of a few megabytes.
"""

import json
import re
from typing import Any

MAX_DEPTH = 64

# A string or a comment that is never closed takes the rest, which keeps the scan linear.
_DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)*+"?'
_LOOSE = re.compile(
    rf"""(?P<double> {_DOUBLE_QUOTED} )
    | ' (?P<single> (?:[^'\\]++|\\.)*+ ) '?
    | (?P<blank> //[^\n]* | /\*.*?(?:\*/|\Z) | [^\S \t\n]+ )
    | (?P<word> [\w$]++ )""",
    re.VERBOSE | re.DOTALL,
)
_IN_STRING = re.compile(r'\\.|"', re.DOTALL)
_COLON = re.compile(r"\s*+:")
_STRUCTURE = re.compile(rf"{_DOUBLE_QUOTED}|,(?=\s*+[}}\]])|[{{}}\[\]]", re.DOTALL)


def loads(text: str) -> Any:
    """Parse `text`. Raises `ValueError`, which for a syntax error is a `JSONDecodeError`."""
    depth = 0

    def without_trailing_comma(token: re.Match[str]) -> str:
        nonlocal depth
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        return "" if token[0] == "," else token[0]

    strict = _STRUCTURE.sub(without_trailing_comma, _LOOSE.sub(_strict_token, text))
    return json.loads(strict, strict=False)


def _strict_token(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "blank":
            return " " + "\n" * token[0].count("\n")
        case "single":
            changes = {'"': '\\"', "\\'": "'"}
            body = _IN_STRING.sub(lambda part: changes.get(part[0], part[0]), token["single"])
            return f'"{body}"'
        case "word" if _COLON.match(token.string, token.end()):
            return f'"{token[0]}"'
    return token[0]

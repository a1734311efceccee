"""Changes one key of a TOML text, and keeps every comment and line ending around it."""

import tomllib
from collections.abc import MutableMapping, Sequence
from typing import Any

from runtime_bridge import InvalidArguments

from ..wire import nests_deeper

_MAX_NESTING = 32


def split_key(key: str) -> list[str]:
    """The parts of a dotted key, with TOML's quoting: `projects."/srv/a.b".trust_level`."""
    try:
        nested: Any = tomllib.loads(f"{key} = 0") if key.isprintable() else {}
    except tomllib.TOMLDecodeError:
        nested = {}
    parts = []
    while isinstance(nested, dict) and nested:
        [(part, nested)] = nested.items()
        parts.append(part)
    if not parts or nested != 0:
        raise InvalidArguments(f'{key!r} is not a dotted key, such as model or plugins."a b".path')
    return parts


def with_value(text: str, path: Sequence[str], value: object) -> str:
    """`text` with `path` set to `value`. None removes the key."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError
    from tomlkit.items import InlineTable

    if nests_deeper([value], _MAX_NESTING):
        raise InvalidArguments(f"The value is nested too deeply: the limit is {_MAX_NESTING}.")
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    table: Any = document
    for depth, part in enumerate(path[:-1], 1):
        if part not in table:
            if value is None:
                return text
            holds_only_tables = depth < len(path) - 1 or isinstance(value, dict)
            inline = isinstance(table, InlineTable)
            table[part] = tomlkit.inline_table() if inline else tomlkit.table(holds_only_tables)
        table = table[part]
        if not isinstance(table, MutableMapping):
            raise InvalidArguments(f"{'.'.join(path[:depth])} is a value, so it has no keys")
    try:
        if value is None:
            table.pop(path[-1], None)
        else:
            table[path[-1]] = value
    except (TOMLKitError, ValueError) as error:
        raise InvalidArguments(f"TOML cannot hold that value: {error}") from None
    edited = document.as_string()
    return edited.replace("\n", "\r\n") if "\r\n" in text else edited

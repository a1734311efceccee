"""Changes one key of a TOML text, and keeps every comment and line ending around it."""

import tomllib
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

from runtime_bridge import InvalidArguments

from ..wire import nests_deeper

_MAX_NESTING = 32
_MAX_CHANGES = 1_000

Change = tuple[Sequence[str], Any]
"""The path of a key, and its new value. None removes the key."""


def changes_in(patch: Mapping[str, Any]) -> list[Change]:
    """A JSON merge patch as one change for each key, so that comments beside the others stay."""
    if nests_deeper([patch], _MAX_NESTING):
        raise InvalidArguments(f"The patch is nested too deeply: the limit is {_MAX_NESTING}.")
    changes: list[Change] = []
    for key, value in patch.items():
        inner = changes_in(value) if value and isinstance(value, dict) else [((), value)]
        changes += [((key, *path), each) for path, each in inner if each != {}]
    if len(changes) > _MAX_CHANGES:
        raise InvalidArguments(f"A patch may change {_MAX_CHANGES:,} keys.")
    return changes


def undoing(tables: dict[str, Any], path: Sequence[str]) -> Change:
    """The change that puts a key back as it is in `tables`, without a table that it has added."""
    value: Any = tables
    for depth, part in enumerate(path, 1):
        if not (isinstance(value, dict) and part in value):
            return path[:depth], None
        value = value[part]
    return path, value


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
    if nests_deeper([value], _MAX_NESTING):
        raise InvalidArguments(f"The value is nested too deeply: the limit is {_MAX_NESTING}.")
    plain, others = text.replace("\r\n", "\n"), _all_but(path, text)
    # Among dotted keys tomlkit may put a [header], which takes in the keys that follow it.
    for inline in (False, True):
        edited = _edited(plain, path, value, inline=inline)
        with suppress(tomllib.TOMLDecodeError):
            if _all_but(path, edited) == others:
                return edited.replace("\n", "\r\n") if "\r\n" in text else edited
    raise InvalidArguments(
        f"{'.'.join(path)} cannot be changed without moving other keys. Edit the file by hand."
    )


def _edited(text: str, path: Sequence[str], value: object, *, inline: bool) -> str:
    import tomlkit
    from tomlkit.exceptions import TOMLKitError
    from tomlkit.items import InlineTable

    document = tomlkit.parse(text)
    table: Any = document
    for depth, part in enumerate(path[:-1], 1):
        if part not in table:
            if value is None:
                return text
            holds_only_tables = depth < len(path) - 1 or isinstance(value, dict)
            braces = inline or isinstance(table, InlineTable)
            table[part] = tomlkit.inline_table() if braces else tomlkit.table(holds_only_tables)
        table = table[part]
        if not isinstance(table, MutableMapping):
            raise InvalidArguments(f"{'.'.join(path[:depth])} is a value, so it has no keys")
    try:
        if value is None:
            table.pop(path[-1], None)
        elif inline:
            holder = tomlkit.array()  # in which tables of any depth get braces
            holder.append(value)
            table[path[-1]] = holder[0]
        else:
            table[path[-1]] = value
    except (TOMLKitError, ValueError) as error:
        raise InvalidArguments(f"TOML cannot hold that value: {error}") from None
    return document.as_string()


def _all_but(path: Sequence[str], text: str) -> dict[str, Any]:
    """What a text says, less that key and the tables that hold nothing else."""

    def without(table: dict[str, Any], key: str, *rest: str) -> dict[str, Any]:
        inner = table.pop(key, None)
        if rest and isinstance(inner, dict) and (left := without(inner, *rest)):
            table[key] = left
        return table

    return without(tomllib.loads(text, parse_float=str), *path)  # nan would differ from itself

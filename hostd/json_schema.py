"""Checks JSON against a schema that a client supplied."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import anyio

from runtime_bridge.protocol.errors import InvalidArguments

from .offload import in_process
from .text import clipped
from .wire import encode_line, nests_deeper

MAX_BYTES = 256 << 10
MAX_NESTING = 64
MAX_SECONDS = 20.0
_MAX_ERRORS = 10
_QUICK_BYTES = 8 << 10
# A client's regular expression may backtrack, and objects are compared pair by pair.
_SLOW_KEYWORDS = (b'"pattern":"', b'"patternProperties":', b'"uniqueItems":true')


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a usable schema, or raise `ValueError`. It is a pydantic validator."""
    from jsonschema import SchemaError

    if nests_deeper(schema, MAX_NESTING) or len(encode_line(schema)) > MAX_BYTES:
        raise ValueError(f"a schema may have {MAX_BYTES >> 10} KiB, and nest {MAX_NESTING} deep")
    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"it is not a JSON Schema: {_described(error)}") from None
    return schema


async def mismatches(schema: Mapping[str, Any], value: object) -> str:
    """Say where a value does not fit a schema. The text is empty if it fits."""
    spelled = encode_line(schema)
    if len(encode_line(value)) <= _QUICK_BYTES and not any(k in spelled for k in _SLOW_KEYWORDS):
        return _mismatches(schema, value)
    with anyio.move_on_after(MAX_SECONDS):
        return await in_process(_mismatches, schema, value)
    return f"checking it against the schema took more than {MAX_SECONDS:g} s"


def _mismatches(schema: Mapping[str, Any], value: object) -> str:
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = _dialect(schema)(schema, registry=Registry())  # the default one fetches URLs
    try:
        return "; ".join(map(_described, islice(validator.iter_errors(value), _MAX_ERRORS)))
    except Unresolvable as error:
        raise InvalidArguments(f"The schema refers to {error.ref}, which it lacks.") from None
    except RecursionError:
        return "it is nested too deeply, or the schema refers only to itself"


def _dialect(schema: Mapping[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema if named else {}, Draft202012Validator)


def _described(error: Any) -> str:
    return f"{error.json_path}: {clipped(error.message, 500)}"

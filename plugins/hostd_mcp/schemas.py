"""Repairs a server's input schema so that model providers accept it. Pure.

A provider rejects a whole request if one schema is invalid. So schemas are repaired where possible,
and otherwise only that tool is skipped.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator, FormatChecker, SchemaError

MAX_NODES = 5_000
MAX_DEPTH = 40

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SCHEMA_LISTS = (*_COMBINATORS, "prefixItems")
_SCHEMA_TABLES = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_SCHEMAS = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
)
_DROPPED = ("$ref", "$defs", "definitions", "$schema", "$id")
_TYPES = {"int": "integer", "float": "number", "str": "string", "bool": "boolean", "dict": "object"}


class UnusableTool(Exception):
    """A tool cannot be offered to a model. The message says why."""


def repaired(schema: object) -> dict[str, Any]:
    """Return an object schema with `properties`, no references, and `items` for each array."""
    if not isinstance(schema, Mapping | None):
        raise UnusableTool("its input schema is not a JSON object")
    root = _flattened(_Inliner(schema or {}).schema(schema or {}, ("#",), 0))
    try:  # with no formats, since a `pattern` is JavaScript's and may not be Python's
        Draft202012Validator.check_schema(root, format_checker=FormatChecker(()))
    except SchemaError as error:
        raise UnusableTool(f"its input schema is invalid at {error.json_path[:100]}") from None
    return root


def has_plain_names(schema: Mapping[str, Any]) -> bool:
    """Whether all argument names use only the characters that every provider accepts."""
    return all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"])


class _Inliner:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._nodes = 0

    def schema(self, node: Any, references: tuple[str, ...], depth: int) -> Any:
        if not isinstance(node, Mapping):
            return node
        self._nodes += 1
        if self._nodes > MAX_NODES or depth > MAX_DEPTH:
            raise UnusableTool(f"its input schema has over {MAX_NODES} parts or {MAX_DEPTH} levels")
        reference = node.get("$ref")
        own = {key: value for key, value in node.items() if key not in _DROPPED}
        if isinstance(reference, str) and reference not in references:  # a cycle means "anything"
            merged = {**self._target(reference), **own}
            return self.schema(merged, (*references, reference), depth + 1)
        if isinstance(own.get("items"), list):  # a tuple, as drafts before 2020 wrote it
            own["prefixItems"] = own.pop("items")
        for key, value in own.items():
            if key in _SCHEMAS:
                own[key] = self.schema(value, references, depth + 1)
            elif key in _SCHEMA_LISTS and isinstance(value, list):
                own[key] = [self.schema(item, references, depth + 1) for item in value]
            elif key in _SCHEMA_TABLES and isinstance(value, Mapping):
                own[key] = {k: self.schema(v, references, depth + 1) for k, v in value.items()}
        return _completed(own)

    def _target(self, reference: str) -> Mapping[str, Any]:
        if not reference.startswith("#/"):
            return {}  # nothing is fetched; the server checks the arguments itself
        target: Any = self._root
        try:
            for part in unquote(reference).split("/")[1:]:
                key = part.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UnusableTool(
                f"its input schema refers to the missing {reference[:100]}"
            ) from None
        return target if isinstance(target, Mapping) else {}


def _completed(node: dict[str, Any]) -> dict[str, Any]:
    node = {key: value for key, value in node.items() if not _is_obsolete(key, value)}
    if isinstance(kind := node.get("type"), str):
        node["type"] = kind = _TYPES.get(kind.lower(), kind.lower())
    kinds = kind if isinstance(kind, list) else [kind]
    if "array" in kinds:
        node.setdefault("items", {})
    if "object" in kinds:
        node.setdefault("properties", {})
    return node


def _is_obsolete(key: str, value: object) -> bool:
    """Whether a keyword should be dropped: a null for "not given", or a draft 3 or 4 form."""
    if value is None:
        return key not in ("default", "const")
    flags = ("required", "exclusiveMinimum", "exclusiveMaximum")
    return (key in flags and isinstance(value, bool)) or (key, value) == ("type", "any")


def _flattened(root: dict[str, Any]) -> dict[str, Any]:
    """Providers want a plain object at the top, so the branches' properties are merged."""
    kind = root.get("type", "object")
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        raise UnusableTool("its input schema does not describe an object")
    properties = root.get("properties", {})
    if not isinstance(properties, dict):
        raise UnusableTool("its input schema is invalid at $.properties")
    for key in _COMBINATORS:
        for branch in root[key] if isinstance(root.get(key), list) else ():
            if isinstance(branch, dict):
                properties = _flattened(branch)["properties"] | properties
    plain = {k: v for k, v in root.items() if k not in (*_COMBINATORS, "enum", "not")}
    return plain | {"type": "object", "properties": properties}

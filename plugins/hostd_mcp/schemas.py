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
_UNCOMMON_SYNTAX = re.compile(r"\(\?[^:]|\\(?![dDwWsSbnrt])[A-Za-z0-9]|[*+?}]\+|\[\[|--|&&|~~|\|\|")
_NOT_AT_THE_TOP = (*_COMBINATORS, "enum", "const", "not", "if", "then", "else")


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
        if isinstance(node, bool):  # valid JSON Schema, but providers want an object
            return {} if node else {"not": {}}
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
            if key in _SCHEMAS and (key, type(value)) != ("additionalProperties", bool):
                own[key] = self.schema(value, references, depth + 1)
            elif key in _SCHEMA_LISTS and isinstance(value, list):
                own[key] = [self.schema(item, references, depth + 1) for item in value]
            elif key in _SCHEMA_TABLES and isinstance(value, Mapping):
                allowed = ((k, v) for k, v in value.items() if v is not False)
                own[key] = {k: self.schema(v, references, depth + 1) for k, v in allowed}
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
    if "pattern" in node and not _is_portable(node["pattern"]):  # the server still checks it
        _describe(node, f"It must match the regular expression {node.pop('pattern')}")
    if isinstance(keyed := node.get("patternProperties"), dict) and not all(
        map(_is_portable, keyed)
    ):
        del node["patternProperties"]
        node["additionalProperties"] = True
    if "array" in kinds:
        node.setdefault("items", {})
    if "object" in kinds:
        node.setdefault("properties", {})
    return node


def _is_portable(pattern: object) -> bool:
    """Providers compile a pattern with their own engines, so only common syntax is safe."""
    if not isinstance(pattern, str) or _UNCOMMON_SYNTAX.search(pattern):
        return False
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        return False
    return True


def _describe(node: dict[str, Any], sentence: str) -> None:
    node["description"] = f"{node.get('description', '')} {sentence}".strip()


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
    flat = {key: value for key, value in root.items() if key not in _NOT_AT_THE_TOP}
    variants = {name: [schema] for name, schema in properties.items()}
    required = _required(root)
    conditional = [root[key] for key in ("then", "else") if key in root]
    for key, given in [*((key, root.get(key)) for key in _COMBINATORS), ("if", conditional)]:
        branches = [_flattened(each) for each in _objects(given)]
        for name, schema in (item for branch in branches for item in branch["properties"].items()):
            if not properties.get(name) and schema not in variants.setdefault(name, []):
                variants[name].append(schema)
        if key == "allOf":
            required += (name for branch in branches for name in _required(branch))
        elif branches and key != "if":
            required += (
                n for n in _required(branches[0]) if all(n in _required(b) for b in branches)
            )
            _describe(flat, f"Give one of: {'; '.join(map(_outline, branches))}.")
    merged = {name: _either(schemas) for name, schemas in variants.items()}
    needed = {"required": list(dict.fromkeys(required))} if required else {}
    return flat | needed | {"type": "object", "properties": merged}


def _objects(branches: object) -> list[dict[str, Any]]:
    """The branches that arguments can fit. One for null, say, stands for no operation."""
    tables = (
        (each for each in branches if isinstance(each, dict)) if isinstance(branches, list) else ()
    )
    return [each for each in tables if "object" in str(each.get("type", "object"))]


def _required(schema: Mapping[str, Any]) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _either(schemas: list[Any]) -> Any:
    """A property that several branches define, such as the one that names the operation."""
    stated = [schema for schema in schemas if schema != {}] or [{}]
    return stated[0] if len(stated) == 1 else {"anyOf": stated}


def _outline(branch: Mapping[str, Any]) -> str:
    """Say in words which arguments go together, since the merged schema cannot."""
    required, words = _required(branch), []
    for name, schema in (dict.fromkeys(required) | branch["properties"]).items():
        match schema:
            case {"const": value} | {"enum": [value]}:
                words.append(f"{name}={value}")
            case _:
                words.append(name if name in required else f"{name} (optional)")
    return ", ".join(words) or "nothing"

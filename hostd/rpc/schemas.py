"""JSON Schemas of the types in `runtime_bridge.protocol`, with their docstrings as descriptions."""

import ast
import inspect
import itertools
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema
from typing_extensions import is_typeddict

from runtime_bridge import protocol

REFERENCE = "#/components/schemas/"


@cache
def protocol_schemas() -> dict[str, Any]:
    """Return the schema of every object type, by name. The caller must not change them."""
    types = tuple(each for each in vars(protocol).values() if is_typeddict(each))
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[types])  # type: ignore[valid-type]
    schema = adapter.json_schema(ref_template=REFERENCE + "{model}", schema_generator=_Documented)
    return dict(schema["$defs"])


def member_docstrings(cls: type) -> dict[str, str]:
    """Return the docstrings of a protocol class's fields, inherited ones included."""
    found: dict[str, str] = {}
    for base in getattr(cls, "__orig_bases__", ()):
        if is_typeddict(base):
            found |= member_docstrings(base)
    return found | _docstrings_in(cls.__module__).get(cls.__name__, {})


class _Documented(GenerateJsonSchema):
    """Adds fields' docstrings. pydantic's own option for that parses a file once for each class."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> dict[str, Any]:
        described = super().typed_dict_schema(schema)
        fields = described["properties"]
        for name, text in member_docstrings(schema["cls"]).items():
            fields[name]["description"] = text
        if fields.keys() >= protocol.Logged.__annotations__.keys():
            # An event that is sent without being logged, such as a sub-agent's, has no `seq`.
            added = protocol.Logged.__required_keys__
            described["required"] = [name for name in described["required"] if name not in added]
        return described


@cache
def _docstrings_in(module: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: dict(_members(node)) for node in tree.body if isinstance(node, ast.ClassDef)}


def _members(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for pair in itertools.pairwise(node.body):
        match pair:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                yield name, text

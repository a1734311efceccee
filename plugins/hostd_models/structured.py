"""Asks a server to hold its final answer to a JSON Schema. The Host checks it either way."""

from collections.abc import Iterator, Mapping, Set
from copy import deepcopy
from typing import Any

from runtime_bridge import Message, ModelRequest

from .wire import Json, Workaround

NO_SCHEMA = Workaround(
    "no output schema",
    r"response.?format|text\.format|output.?(config|format)|structured.?output|schema",
    persistent=False,  # each server supports its own part of JSON Schema
)

# These apply a schema as a grammar to every reply, so that the model could call no tool.
_BY_GRAMMAR = ("ollama", "lmstudio", "local")


def named_schema(request: ModelRequest, applied: Set[Workaround]) -> Json:
    """The schema as OpenAI's formats take it, or nothing if none is to be sent."""
    if not (schema := _wanted(request, applied)):
        return {}
    return {"name": "answer", "schema": schema, "strict": all(map(_is_strict, _objects(schema)))}


def closed_schema(request: ModelRequest, applied: Set[Workaround]) -> Json:
    """The schema as Anthropic takes it: an object that lists its properties has no others."""
    schema = deepcopy(dict(_wanted(request, applied) or {}))
    for each in _objects(schema):
        if "properties" in each:
            each.setdefault("additionalProperties", False)
    return schema


def _wanted(request: ModelRequest, applied: Set[Workaround]) -> Mapping[str, Any] | None:
    if NO_SCHEMA in applied or request.output_schema is None:
        return None
    last = request.surface[-1]
    corrects = isinstance(last, Message) and last.source == "hostd/output-schema"
    in_the_way = request.tools and request.route.provider in _BY_GRAMMAR and not corrects
    return None if in_the_way else request.output_schema


def _objects(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict) and schema.get("type") == "object":
        yield schema
    if isinstance(schema, dict | list):
        for inner in list(schema.values()) if isinstance(schema, dict) else schema:
            yield from _objects(inner)


def _is_strict(schema: Json) -> bool:
    all_required = set(schema.get("properties", ())) == set(schema.get("required", ()))
    return all_required and schema.get("additionalProperties") is False

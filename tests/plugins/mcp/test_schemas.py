import json

import pytest
from jsonschema import Draft202012Validator

from hostd_mcp.schemas import repaired


@pytest.mark.parametrize(
    "pattern", [r"\p{L}+", r"(?<name>a)", r"^(?!-)", r"\u{1F600}", "[", r"(a)\1"]
)
def test_a_pattern_that_a_provider_may_refuse_becomes_words(pattern):
    items = {"type": "string", "pattern": pattern}
    given = {"properties": {"a": {"items": items}, "b": {"pattern": r"^\d+$"}}}
    schema = repaired(given | {"patternProperties": {pattern: {}}})
    assert pattern in schema["properties"]["a"]["items"]["description"]
    assert json.dumps(schema).count('"pattern') == 1


def test_boolean_subschemas_become_objects():
    given = {"a": True, "never": False, "list": {"type": "array", "items": True}}
    schema = repaired({"properties": given, "additionalProperties": False})
    assert schema["properties"] == {"a": {}, "list": {"type": "array", "items": {}}}
    assert schema["additionalProperties"] is False


@pytest.mark.parametrize("combinator", ["oneOf", "anyOf"])
def test_every_operation_of_a_union_stays_possible(combinator):
    def operation(name, kind):
        properties = {"op": {"const": name}, "id": {"type": kind}, name: {"type": "string"}}
        return {"type": "object", "properties": properties, "required": ["op", name]}

    branches = [operation("add", "string"), operation("remove", "integer"), {"type": "null"}]
    schema = repaired({combinator: branches})
    fits = Draft202012Validator(schema).is_valid
    assert combinator not in schema
    assert fits({"op": "add", "id": "x", "add": ""})
    assert fits({"op": "remove", "id": 1, "remove": ""})
    assert not fits({"op": "other"})
    assert not fits({})

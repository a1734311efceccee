import socket
from typing import Annotated

import pytest
from pydantic import Field, PydanticUserError

from runtime_bridge import Caller, InvalidArguments, ToolContext
from runtime_bridge.kernel import Signature


def search(
    caller: Caller, json: Annotated[str, Field(description="What to find.")], *, copy: int = 10
):
    """Search the notes."""
    return caller, json, copy


def test_a_signature_and_its_docstring_become_a_schema():
    signature = Signature(search, Caller)
    assert signature.description == "Search the notes."
    assert signature.input_schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["json"],
        "properties": {
            "json": {"type": "string", "description": "What to find."},
            "copy": {"type": "integer", "default": 10},
        },
    }


@pytest.mark.parametrize("params", [{"json": "x", "copy": 3}, ["x", 3]])
def test_parameters_bind_by_name_or_by_position_around_the_injected_one(params):
    assert Signature(search, Caller).bind(params, "me")() == ("me", "x", 3)


@pytest.mark.parametrize(
    "params", [{}, {"json": "x", "caller": "hunter2"}, {"json": ["hunter2"]}, ["x", 1, "hunter2"]]
)
def test_wrong_parameters_are_refused_without_their_values(params):
    with pytest.raises(InvalidArguments) as refusal:
        Signature(search, Caller).bind(params, "me")
    assert "hunter2" not in str(refusal.value)


def test_a_field_given_as_the_default_is_read_as_pydantic_reads_it():
    def page(size: int = Field(20, gt=0, description="Rows.")):
        return size

    signature = Signature(page, Caller)
    assert signature.bind({}, None)() == 20
    assert signature.input_schema["properties"]["size"]["description"] == "Rows."
    with pytest.raises(InvalidArguments):
        signature.bind({"size": 0}, None)


def test_open_ended_keywords_cannot_replace_the_injected_parameter():
    def log(*, caller: Caller, **fields):
        return caller, fields

    bound = Signature(log, Caller).bind({"caller": "forged", "p0": 1}, "me")
    assert bound() == ("me", {"p0": 1})


def test_a_type_that_json_cannot_express_is_found_before_the_first_call():
    def method(names: list[str] | None, nested: dict[str, list[socket.socket]]): ...

    with pytest.raises(PydanticUserError, match="socket"):
        Signature(method, Caller).check()


@pytest.mark.parametrize("inspect", [lambda context, path: None, lambda: None])
async def test_an_inspection_that_could_never_be_called_is_refused_at_once(rig, inspect):
    def count(context: ToolContext, path: str): ...

    with pytest.raises(TypeError, match=r"parameters.*path"):
        rig.plugin().add_tool("count", count, inspect=inspect)
    rig.plugin().add_tool("count", count, inspect=lambda path: None)
    rig.plugin().add_tool("count", count, inspect=lambda **arguments: None)

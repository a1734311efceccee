"""Request bodies, checked against the types that each vendor generates from its specification."""

import json
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

from hostd.testing.scripted import Call, Say
from runtime_bridge import Image, Message, Text, ToolResult, ToolSpec

SPECS = {
    "responses": ResponseCreateParamsStreaming,
    "chat": CompletionCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
TOOLS = [ToolSpec("git.log", "Show commits.", {"properties": {"n": {"type": "integer"}}})]


def fits(value, hint):
    """Stricter than pydantic, which would let unknown keys pass and check no `Iterable`."""
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Required, Annotated):
        return fits(value, args[0])
    if origin in (Union, UnionType):
        return any(fits(value, arg) for arg in args)
    if origin is Literal:
        return value in args
    if origin in (list, Iterable):
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    if is_typeddict(hint):
        fields = get_type_hints(hint, include_extras=True)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(item, fields[name]) for name, item in value.items())
    return isinstance(value, origin or hint)


@pytest.fixture
async def history(ask, server, wire_api):
    server.script([Say("Looking.", reasoning="Hm."), Call("view"), Call("git__log", {"n": 1})])
    server.default = "fine"
    message = (await ask(wire_api, tools=TOOLS)).message
    first, second = (call.call_id for call in message.calls)
    return [
        message,
        ToolResult(first, "completed", (Text("a.png"), Image("image/png", "Zmlyc3Q="))),
        ToolResult(second, "failed", ()),
        Message("assistant", (Text("A cat."),)),
        Message("user", (Text("And this?"), Image("image/jpeg", "c2Vjb25k"))),
    ]


async def test_a_request_with_everything_fits_the_vendors_types(ask, server, wire_api, history):
    await ask(wire_api, *history, tools=TOOLS, reasoning_effort="high", max_output_tokens=4000)
    body = server.requests[-1].body
    if wire_api == "chat":
        assert body["messages"][2].pop("reasoning_content") == "Hm."  # Not OpenAI's own.
    assert fits(body, SPECS[wire_api])
    assert all(word in json.dumps(body) for word in ("Zmlyc3Q=", "c2Vjb25k", '"high"', "4000"))
    body["tools"][0]["made_up"] = True
    assert not fits(body, SPECS[wire_api])


async def test_a_request_starts_with_the_one_before_and_asks_for_caching(
    ask, server, wire_api, history
):
    await ask(wire_api, *history[:3], tools=TOOLS)
    await ask(wire_api, *history, tools=TOOLS)
    before, after = (json.dumps(request.body) for request in server.requests[-2:])
    mark = ', "cache_control": {"type": "ephemeral"}'
    assert after.replace(mark, "").startswith(before.replace(mark, "").removesuffix("]}"))
    if wire_api == "anthropic":
        assert after.count(mark) == 3
    else:
        assert '"prompt_cache_key": "session-1"' in after

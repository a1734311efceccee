"""Streams as real servers bend them, read without any I/O."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.testing.scripted import Call, Request, Say
from hostd.testing.scripted._streams import StreamedMessage
from hostd_models import anthropic, chat, responses
from hostd_models.failures import RequestFailure
from runtime_bridge import ModelRequest, ModelRoute, TextDelta, ToolSpec, Usage

WIRES = {wire.name: wire for wire in (responses.WIRE, chat.WIRE, anthropic.WIRE)}
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def request(wire_api, *surface):
    return ModelRequest(
        ModelRoute("p", wire_api, "m"), "", surface, tools=[ToolSpec("shell", "", {})]
    )


def assemble(wire_api, *chunks):
    parser = WIRES[wire_api].parser(request(wire_api))
    deltas = [delta for chunk in chunks for delta in parser.feed(chunk)] + parser.close()
    return parser.response(), deltas


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def chat_stream(*deltas):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return sse(*chunks, {"choices": [{"finish_reason": "stop"}]})


def sent_back(wire_api, message):
    body = json.loads(WIRES[wire_api].encode(request(wire_api, message), set()))
    return body.get("input") or body["messages"]


def scripted(wire_api, *items):
    answer = StreamedMessage.of(items, Request(wire_api, "", {"content-length": "8"}, {}), "1")
    return "".join(frame.data for frame in answer.frames())


def calls_of(response):
    return [(call.name, call.arguments) for call in response.message.calls]


words = st.text(st.sampled_from('a é😀"\\\n\r\u2028{}'), max_size=8)


@quick
@given(
    wire_api=st.sampled_from(list(WIRES)),
    chunks=st.lists(words, max_size=4),
    reasoning=words,
    arguments=st.lists(words, max_size=3),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    step=st.integers(1, 200),
)
def test_any_chunking_gives_the_same_answer(wire_api, chunks, reasoning, arguments, newline, step):
    text = scripted(wire_api, Say(chunks, reasoning=reasoning), *(Call("f", a) for a in arguments))
    unescaped = text.replace("\\ud83d\\ude00", "😀").replace("\\u2028", "\u2028")
    stream = f"\ufeff: hello\n{unescaped}".replace("\n", newline).encode()
    edges = range(0, len(stream) + step, step)
    response, deltas = assemble(wire_api, *(stream[a:b] for a, b in pairwise(edges)))
    assert response == assemble(wire_api, text.encode())[0]
    assert "".join(d.text for d in deltas if not isinstance(d, TextDelta)) == reasoning
    assert (response.message.text, response.message.reasoning) == ("".join(chunks), reasoning)
    assert "".join(d.text for d in deltas if isinstance(d, TextDelta)) == "".join(chunks)
    assert calls_of(response) == [("f", text) for text in arguments]


@pytest.mark.parametrize("wire_api", WIRES)
def test_a_stream_that_ends_anywhere_is_whole_or_a_network_failure(wire_api):
    stream = scripted(wire_api, Say("hi"), Call("shell", {"command": "ls"})).encode()
    outcomes = set()
    for end in range(0, len(stream), 7):
        try:
            outcomes.add(calls_of(assemble(wire_api, stream[:end])[0])[0])
        except RequestFailure as failure:
            outcomes.add(failure.kind)
    assert outcomes - {("shell", '{"command": "ls"}')} == {"network"}


@quick
@given(st.sampled_from(list(WIRES)), st.data())
def test_a_field_of_the_wrong_type_is_tolerated_or_a_classed_failure(wire_api, data):
    text = scripted(wire_api, Say("hi", reasoning="hm"), Call("shell"))
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]

    def places(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    holder, key = data.draw(st.sampled_from(list(places(events))))
    holder[key] = data.draw(st.sampled_from([None, 7, "x", [7], {"x": 7}]))
    try:
        message = assemble(wire_api, sse(*events))[0].message
    except RequestFailure:
        return
    assert all(isinstance(call.arguments, str) for call in message.calls)
    assert json.dumps(sent_back(wire_api, message))


def piece(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


A, B = '{"a": 1}', '{"b": 2}'
ONE, TWO = [("shell", A)], [("shell", A), ("shell", B)]
DIALECTS = {
    "no index": (
        [piece("shell", A[:3], id="x"), piece(None, A[3:]), piece("shell", B, id="y")],
        TWO,
    ),
    "no id": ([piece("shell", A, index=0), piece("shell", B, index=1)], TWO),
    "neither": ([piece("shell", A), piece("shell", ""), piece(None, B)], TWO),
    "one index": ([piece("shell", A, index=0, id="x"), piece("shell", B, index=0, id="y")], TWO),
    "one index, no id": ([piece("shell", A, index=0), piece("shell", B, index=0)], TWO),
    "one id": ([piece("shell", A, index=0, id="x"), piece("shell", B, index=1, id="x")], TWO),
    "objects": ([piece("shell", {"a": 1}, index=0), piece("shell", {"b": 2}, index=0)], TWO),
    "interleaved": (
        [piece("shell", index=n, id=f"x{n}") for n in (0, 1)]
        + [piece(None, B, index=1), piece(None, A, index=0)],
        TWO,
    ),
    "interleaved by id": (
        [piece("shell", id=n) for n in "xy"] + [piece(None, A, id="x"), piece(None, B, id="y")],
        TWO,
    ),
    "all repeated": ([piece("shell", t, index=0, id="x") for t in (A[:3], A[3:], "")], ONE),
    "a new id each time": ([piece("shell", A[:3], index=0, id="x"), piece("", A[3:], id="y")], ONE),
    "name in pieces": ([piece("sh", index=0, id="x"), piece("ell", A, index=0)], ONE),
    "sent twice": ([piece("shell", A, index=0, id="x")] * 2, ONE),
}


@pytest.mark.parametrize(("deltas", "calls"), DIALECTS.values(), ids=list(DIALECTS))
def test_each_chat_call_is_assembled_once(deltas, calls):
    response, _ = assemble("chat", chat_stream(*deltas))
    assert calls_of(response) == calls
    assert len({call.call_id for call in response.message.calls} - {""}) == len(calls)


def test_chat_needs_only_one_of_finish_reason_and_done():
    text = sse(
        {"choices": [{"delta": {"content": None}}]}, {"choices": [{"delta": {"content": "a"}}]}
    )
    for ending in (b"data: [DONE]", b'data:{"choices": [{"finish_reason": "stop"}]}'):
        assert assemble("chat", text, ending)[0].message.text == "a"


def test_a_character_parted_between_deltas_is_joined():
    response, deltas = assemble("chat", chat_stream({"content": "\ud83d"}, {"content": "\ude00"}))
    assert response.message.text == "😀"
    assert "".join(delta.text for delta in deltas) == "\ufffd" * 2


def test_chat_returns_reasoning_details_and_signatures_as_they_came():
    detail = {"type": "reasoning.text", "index": 0}
    stream = chat_stream(
        {"reasoning": "H", "reasoning_details": [detail | {"text": "H"}]},
        {"reasoning": "m", "reasoning_details": [detail | {"text": "m", "signature": "s"}]},
        piece("shell", A, id="x", extra_content={"google": {"thought_signature": "t"}}),
    )
    (message,) = sent_back("chat", assemble("chat", stream)[0].message)
    assert message["reasoning"] == "Hm"
    assert message["reasoning_details"] == [detail | {"text": "Hm", "signature": "s"}]
    assert message["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "t"}}


CALL = {"type": "function_call", "call_id": "x", "name": "shell", "arguments": A}
SAID = {
    "type": "message",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "hi"}],
}
END = {"type": "response.completed", "response": {"id": "r"}}


@pytest.mark.parametrize(
    "stream",
    [
        sse(*({"type": "response.output_item.done", "item": item} for item in (SAID, CALL)), END),
        sse(
            {"type": "response.output_text.delta", "delta": "h"},
            {"type": "response.output_item.added", "item": CALL | {"arguments": ""}},
            END | {"response": {"output": [SAID, CALL]}},
        ),
        json.dumps({"object": "response", "output": [SAID, CALL]}, indent=2).encode(),
    ],
    ids=["only finished items", "no finished items", "not streamed"],
)
def test_a_sparse_responses_stream_is_enough(stream):
    response, deltas = assemble("responses", stream)
    assert ("".join(delta.text for delta in deltas), calls_of(response)) == ("hi", ONE)
    assert sent_back("responses", response.message)[0]["phase"] == "commentary"


def test_anthropic_blocks_go_back_in_their_own_order_and_unsigned_thinking_stays_out():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": "one"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "tool_use", "id": "x", "name": "shell", "input": {"a": 1}},
        {"type": "text", "text": "two"},
    ]
    content = [{"type": "thinking", "thinking": "unsigned"}, {"type": "novel"}, *blocks]
    starts = [{"type": "content_block_start", "content_block": block} for block in content]
    response, deltas = assemble("anthropic", sse(*starts, {"type": "message_stop"}))
    assert sent_back("anthropic", response.message) == [{"role": "assistant", "content": blocks}]
    assert "".join(d.text for d in deltas if isinstance(d, TextDelta)) == response.message.text


def test_cached_tokens_count_as_input_and_reasoning_tokens_as_output():
    def openai(given, made):
        return {
            f"{given}_tokens": 100,
            f"{made}_tokens": 20,
            f"{given}_tokens_details": {"cached_tokens": 60},
            f"{made}_tokens_details": {"reasoning_tokens": 5},
        }

    first = {"input_tokens": 10, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 60}
    last = {
        "input_tokens": None,
        "output_tokens": 20,
        "output_tokens_details": {"thinking_tokens": 5},
    }
    streams = {
        "responses": sse(END | {"response": {"usage": openai("input", "output")}}),
        "chat": chat_stream() + sse({"usage": openai("prompt", "completion")}),
        "anthropic": sse(
            {"type": "message_start", "message": {"usage": first}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        ),
    }
    assert {
        replace(assemble(*each)[0].usage, cache_write_tokens=0) for each in streams.items()
    } == {Usage(input_tokens=100, output_tokens=20, cached_tokens=60, reasoning_tokens=5)}


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr("hostd_models.parser.MAX_STREAM_BYTES", 2**20)
    with pytest.raises(RequestFailure, match="over 1 MiB"):
        assemble("chat", *[b"x" * 2**16] * 17)

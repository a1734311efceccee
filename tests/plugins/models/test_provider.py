"""Whole requests, over real HTTP."""

import json

import anyio
import pytest

from hostd.testing.scripted import Call, Cut, Fail, Hold, Raw, Say
from runtime_bridge import (
    Image,
    Message,
    ModelError,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolResult,
    ToolSpec,
)

PICTURE = Image("image/png", "aGVsbG8=")
THOUGHT = [Say(["Let me ", "look."], reasoning="Hm."), Call("git__log", {"n": 1}), Call("pwd")]
SEALED = {"responses": "sealed_", "chat": '"reasoning_content": "Hm."', "anthropic": "signed_"}


def answered(message):
    return [message, *(ToolResult(c.call_id, "completed", (Text("ok"),)) for c in message.calls)]


async def test_an_answer_streams_with_reasoning_calls_and_usage(ask, server, wire_api):
    server.script([*THOUGHT, Say(input_tokens=70)])
    deltas = []
    response = await ask(wire_api, tools=[ToolSpec("git.log", "", {})], on_delta=deltas.append)
    message = response.message
    assert deltas[0] == ReasoningDelta("Hm.")
    assert deltas[1:] in ([TextDelta("Let me look.")], [TextDelta("Let me "), TextDelta("look.")])
    assert (message.reasoning, message.text) == ("Hm.", "Let me look.")
    calls = [(call.name, call.arguments) for call in message.calls]
    assert calls == [("git__log", '{"n": 1}'), ("pwd", "{}")]
    assert (response.usage.input_tokens, response.usage.output_tokens) == (70, 4)
    assert not response.truncated
    assert (server.requests[0].instructions, server.requests[0].tools) == (
        "Be brief.",
        ["git__log"],
    )


async def test_a_history_suits_every_format_and_reasoning_returns_only_to_its_origin(
    ask, server, wire_api
):
    server.script(THOUGHT)
    server.default = "fine"
    history = answered((await ask(wire_api)).message)
    for other, model in [*((name, "m") for name in SEALED), (wire_api, "another")]:
        assert (await ask(other, *history, model=model)).message.text == "fine"
        sent = json.dumps(server.requests[-1].body)
        own = (other, model) == (wire_api, "m")
        assert (SEALED[wire_api] in sent, "Hm." in sent) == (own, own)
        assert server.requests[-1].tool_results == ["ok", "ok"]


async def test_broken_calls_in_the_history_leave_later_requests_valid(ask, server, wire_api):
    arguments = ["", '{"path": "a', "[1]", "null", '{"n": NaN}', "[" * 5000, '{"s": "\\ud800"}']
    names = ["", "no such tool!", "é" * 99, "git.log"]
    server.script([*(Call("ls", text) for text in arguments), *map(Call, names)], "fine")
    message = (await ask(wire_api)).message
    assert [call.arguments for call in message.calls][: len(arguments)] == arguments
    foreign = Message("assistant", calls=(ToolCall("functions.ls:0" * 9, "ls", "{}"),))
    blanks = [Message("assistant"), Message("user", (Text(" "), Text("go on \udc80")))]
    history = [*answered(message), *answered(foreign), *answered(foreign), *blanks]
    assert (await ask(wire_api, *history)).message.text == "fine"


async def test_call_ids_are_unique_even_if_the_server_repeats_one(ask, server, wire_api):
    server.default = [
        Call("ls", {"n": 1}, call_id="call_0"),
        Call("ls", {"n": 2}, call_id="call_0"),
    ]
    first = (await ask(wire_api)).message
    second = (await ask(wire_api, *answered(first))).message
    assert first.calls[0].call_id == "call_0"
    assert len({call.call_id for call in first.calls + second.calls}) == 4


async def test_a_doubled_call_counts_once_only_from_a_small_model(ask, server, wire_api):
    server.default = [Call("ls"), Call("ls")]
    assert len((await ask(wire_api, context_window=8192)).message.calls) == 1
    assert len((await ask(wire_api)).message.calls) == 2


async def test_the_output_limit_is_reported_and_leaves_no_call_without_arguments(
    ask, server, wire_api
):
    server.script([Say("I will", truncated=True), Call("ls", "")])
    response = await ask(wire_api)
    assert (response.truncated, response.message.text, response.message.calls) == (
        True,
        "I will",
        (),
    )


async def test_requests_share_a_connection_even_after_a_failure(ask, server, wire_api):
    server.script("one", Fail(500), "two")
    await ask(wire_api)
    with pytest.raises(ModelError):
        await ask(wire_api)
    await ask(wire_api)
    assert [request.connection for request in server.requests] == [1, 1, 1]


async def test_a_delta_of_a_megabyte_arrives_whole(ask, server):
    server.script("é" * 2**19)
    assert (await ask("chat")).message.text == "é" * 2**19


async def test_a_stream_cut_inside_a_call_is_a_network_failure(ask, server, wire_api):
    server.script(Cut(["Deleting.", Call("shell", {"command": "rm -r build/tmp"})]))
    with pytest.raises(ModelError, match="broke off") as caught:
        await ask(wire_api)
    assert caught.value.kind == "network"


async def test_a_silent_stream_times_out_as_a_network_failure(ask, server):
    server.script(hold := Hold("Thinking"))
    with pytest.raises(ModelError, match=r"silent for 0\.05 s") as caught:
        await ask("chat", idle_timeout=0.05)
    assert caught.value.kind == "network"
    assert hold.disconnected.wait(10)


async def test_a_whole_answer_survives_a_stream_that_never_ends(ask, server, monkeypatch):
    monkeypatch.setattr("hostd_models.provider._TRAILER_TIMEOUT", 0.01)
    body = b'data: {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}\n\n'
    server.script(Raw(body, headers={"content-length": "9999"}))
    assert (await ask("chat")).message.text == "hi"


async def test_cancelling_closes_the_connection(ask, server, wire_api):
    server.script(hold := Hold("Thinking"))
    with anyio.CancelScope() as scope:
        await ask(wire_api, on_delta=lambda delta: scope.cancel())
    await anyio.wait_all_tasks_blocked()
    assert scope.cancelled_caught
    assert hold.disconnected.wait(10)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/messages"])
async def test_an_anthropic_base_url_works_with_or_without_v1(ask, server, ending):
    server.script("hi")
    await ask("anthropic", base_url=server.url.removesuffix("/v1") + ending, api_key="key\n")
    assert server.requests[0].path == "/v1/messages"
    assert server.requests[0].headers["x-api-key"] == "key"


async def test_the_routes_key_headers_and_query_are_sent(ask, server):
    server.default = "hi"
    await ask("chat", api_key="key", headers={"User-Agent": "mine"}, query={"api-version": "a&b"})
    await ask("chat", base_url=server.url.replace("//", "//me:p%40ss@"))
    await ask("chat", base_url=server.url.replace("//", "//me@"))
    first, second, third = server.requests
    assert third.headers["authorization"] == "Basic bWU6"
    assert (first.headers["authorization"], first.headers["user-agent"]) == ("Bearer key", "mine")
    assert first.path.endswith("?api-version=a%26b")
    assert second.headers["authorization"] == "Basic bWU6cEBzcw=="


def refusing(word, complaint, status=400):
    return lambda request: Fail(status, complaint) if word in json.dumps(request.body) else "fine"


@pytest.mark.parametrize(
    ("wire_api", "word", "complaint", "instead"),
    [
        ("chat", "stream_options", "Unrecognized argument: stream_options", ""),
        ("chat", "prompt_cache_key", "Unknown name 'prompt_cache_key'", ""),
        ("chat", "max_tokens", "Use 'max_completion_tokens' instead.", "max_completion_tokens"),
        ("responses", "include", "Encrypted content is not supported with this model.", ""),
        ("responses", "summary", "Verify first to get reasoning summaries.", "effort"),
        ("anthropic", "cache_control", "cache_control: Extra inputs are not permitted", ""),
        ("anthropic", "adaptive", "adaptive thinking is not supported", "budget_tokens"),
    ],
)
async def test_a_refused_option_is_left_out_from_then_on(
    ask, server, wire_api, word, complaint, instead
):
    server.default = refusing(word, complaint)
    for _ in range(2):
        response = await ask(wire_api, reasoning_effort="high", max_output_tokens=9000)
        assert response.message.text == "fine"
    assert len(server.requests) == 3
    assert instead in json.dumps(server.requests[-1].body)


async def test_a_refused_image_is_described_and_is_not_sent_again(ask, server, wire_api):
    server.default = refusing(PICTURE.data, "image input is not supported", status=500)
    for _ in range(2):
        await ask(wire_api, Message("user", (PICTURE,)))
    assert ["was left out" in request.text for request in server.requests] == [False, True, True]


async def test_a_refused_image_hides_no_other(ask, server, wire_api):
    server.default = refusing(PICTURE.data, "could not process image")
    good = [Image("image/png", data) for data in ("YmVmb3Jl", "YWZ0ZXIh")]
    await ask(wire_api, Message("user", (good[0], PICTURE, good[1])))
    assert all(image.data in json.dumps(server.requests[-1].body) for image in good)


async def test_reasoning_that_the_server_no_longer_accepts_is_dropped(ask, server, wire_api):
    server.script(THOUGHT)
    server.default = refusing("Hm.", "The earlier reasoning could not be verified.")
    assert (await ask(wire_api, *answered((await ask(wire_api)).message))).message.text == "fine"


async def test_a_server_that_demands_reasoning_with_each_call_gets_it(ask, server):
    def demanding(request):
        if all("reasoning_content" in m for m in request.body["messages"] if "tool_calls" in m):
            return "fine"
        return Fail(400, "The `reasoning_content` in the thinking mode must be passed back.")

    server.script(THOUGHT)
    server.default = demanding
    history = answered((await ask("chat")).message)
    await ask("chat", *history)
    assert len(server.requests) == 2
    assert (await ask("chat", *history, model="another")).message.text == "fine"


async def test_user_messages_are_merged_for_a_template_that_needs_turns(ask, server):
    server.script(Fail(400, "Conversation roles must alternate user/assistant"), "fine")
    await ask("chat", Message("user", (Text("again"),)))
    assert [request.last_user for request in server.requests] == ["again", "hello\nagain"]


async def test_a_refusal_that_no_change_can_answer_costs_one_request(ask, server, wire_api):
    server.default = Fail(400, "no image, no thinking")
    with pytest.raises(ModelError):
        await ask(wire_api)
    assert len(server.requests) == 1


async def test_thinking_that_is_bound_to_an_older_prefix_costs_one_refusal_in_all(ask, server):
    earlier = Say("Hi", reasoning="A greeting")
    server.script(earlier, Fail(400, "Invalid `thinking` block. Set `thinking.block_binding`"))
    server.default = "ok"
    history = (await ask("anthropic")).message, Message("user", (Text("more"),))
    for _ in range(2):
        await ask("anthropic", *history)
    assert len(server.requests) == 4
    last = server.requests[-1]
    assert last.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert last.headers["anthropic-beta"].startswith("thinking-binding-controls")
    assert last.body["messages"][1]["content"][0]["type"] == "thinking"


async def test_no_effort_turns_thinking_off_where_the_model_lets_it(ask, server):
    server.script(Fail(400, '"thinking.type.disabled" is not supported for this model'), "ok")
    await ask("anthropic", reasoning_effort="none")
    assert [r.body.get("thinking") for r in server.requests] == [{"type": "disabled"}, None]

"""The habits of particular servers, in their own words."""

import json

import pytest

from hostd.testing.scripted import Call, Fail, Raw, Say
from runtime_bridge import Image, Message, ModelError, Text, ToolCall, ToolResult, ToolSpec, Usage

FOREIGN_CALLS = [
    Message("assistant", calls=(ToolCall("a", "ls", "{}"), ToolCall("b", "pwd", "{}"))),
    ToolResult("a", "completed", (Text("ok"),)),
    ToolResult("b", "completed", (Text("ok"),)),
]


def stream(*events):
    return Raw("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


def finishing(reason, **fields):
    return stream({"choices": [{"delta": {"content": "x"}, "finish_reason": reason}], **fields})


def thinking(start, *deltas):
    return stream(
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"} | start},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "x"}},
        {"type": "message_stop"},
    )


@pytest.mark.parametrize(
    ("reply", "kind", "wait"),
    [
        (Fail(429, "Request too large for m on tokens per min (TPM)"), "window_exceeded", None),
        (Fail(429, "Rate limit of your context window's tier"), "rate_limit", None),
        (Fail(429, "You exceeded your current quota. Please retry in 26.5s."), "rate_limit", 26.5),
        (Fail(429, "Token rate limit exceeded. Please retry after 6 seconds."), "rate_limit", 6),
        (Fail(400, "Please reduce the length of the messages"), "window_exceeded", None),
        (Fail(400, "Your request exceeded model token limit: 9"), "window_exceeded", None),
        (Fail(400, "prompt token count of 9 exceeds the limit of 8"), "window_exceeded", None),
        (Fail(400, "Prompt exceeds max length"), "window_exceeded", None),
        (Fail(400, "max_tokens exceeds the limit of 8192"), "bad_request", None),
        (Fail(400, "API key not valid. Please pass a valid API key."), "auth", None),
        (stream({"error": {"code": "401", "message": "Who?"}}), "auth", None),
        (finishing("content_filter: RECITATION"), "refusal", None),
        (finishing("sensitive"), "refusal", None),
        (Fail(400, "The response was filtered", code="content_filter"), "refusal", None),
        (finishing("function_call_filter: MALFORMED_FUNCTION_CALL"), "overload", None),
        (finishing("network_error"), "overload", None),
    ],
)
async def test_a_servers_own_words_for_a_failure_are_understood(ask, server, reply, kind, wait):
    server.script(reply)
    with pytest.raises(ModelError) as caught:
        await ask("chat")
    assert (caught.value.kind, caught.value.retry_after) == (kind, wait)


@pytest.mark.parametrize("reason", ["model_length", "model_context_window_exceeded", "repetition"])
async def test_an_answer_that_the_server_cut_short_is_truncated(ask, server, reason):
    server.script(finishing(reason))
    assert (await ask("chat")).truncated


async def test_thinking_that_only_the_total_counts_is_output(ask, server):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    server.script(finishing("stop", usage=usage))
    assert (await ask("chat")).usage == Usage(
        input_tokens=10, output_tokens=105, reasoning_tokens=100
    )


async def test_gemini_is_told_which_calls_it_did_not_sign(ask, server):
    def gemini(request):
        firsts = [m["tool_calls"][0] for m in request.body["messages"] if "tool_calls" in m]
        signed = all("extra_content" in call for call in firsts)
        return "fine" if signed else Fail(400, "Function call is missing a thought_signature")

    own = {"google": {"thought_signature": "own"}}
    call = {"id": "c", "function": {"name": "ls", "arguments": "{}"}, "extra_content": own}
    server.script(stream({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}]}))
    server.default = gemini
    message = (await ask("chat")).message
    await ask("chat", *FOREIGN_CALLS, message, ToolResult("c", "completed", (Text("ok"),)))
    calls = [c for m in server.requests[-1].body["messages"] for c in m.get("tool_calls", ())]
    skip = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert [call.get("extra_content") for call in calls] == [skip, None, own]


async def test_deepseek_gets_reasoning_that_is_not_empty(ask, server):
    complaint = "The reasoning content in the thinking mode must be passed back to the API."
    server.script(Fail(400, complaint), "fine")
    await ask("chat", *FOREIGN_CALLS)
    assert server.requests[-1].body["messages"][2]["reasoning_content"] == " "


async def test_openrouter_is_asked_to_cache_for_anthropics_models(ask, server):
    server.default = "fine"
    for model in ("anthropic/claude", "openai/gpt", "openrouter/auto"):
        await ask("chat", model=model)
    server.script(Fail(400, "Unknown field: cache_control"))
    await ask("chat", model="anthropic/claude")
    marked = ["cache_control" in request.body for request in server.requests]
    assert marked == [True, False, True, True, False]


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(
            400, "Item 'rs_1' of type 'reasoning' was provided without its required following item"
        ),
        Fail(404, "Item with id 'rs_1' not found. Items are not persisted when `store` is false."),
    ],
)
async def test_reasoning_goes_back_without_an_id_that_the_server_would_look_up(
    ask, server, refusal
):
    server.script([Say(reasoning="Hm."), Call("ls", call_id="c")])
    server.default = lambda request: refusal if "rs_" in json.dumps(request.body) else "fine"
    history = (await ask("responses")).message, ToolResult("c", "completed", (Text("ok"),))
    for _ in range(2):
        await ask("responses", *history)
    assert len(server.requests) == 4
    assert server.requests[-1].body["input"][1]["encrypted_content"].startswith("sealed_")


@pytest.mark.parametrize(
    ("wire_api", "complaint"),
    [
        (
            "responses",
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
        ),
        ("chat", "Unrecognized request argument supplied: reasoning_effort"),
        ("chat", '"llama3" does not support thinking'),
    ],
)
async def test_a_model_that_cannot_think_is_asked_for_no_effort(ask, server, wire_api, complaint):
    server.default = lambda request: Fail(400, complaint) if "high" in str(request.body) else "fine"
    for _ in range(2):
        await ask(wire_api, reasoning_effort="high")
    assert len(server.requests) == 3


async def test_an_effort_that_the_model_lacks_becomes_the_nearest_one(ask, server, wire_api):
    def reply(request):
        lacking = [
            level for level in ("max", "xhigh", "silly") if f"'{level}'" in str(request.body)
        ]
        return Fail(400, f"Unsupported value: {lacking} (reasoning.effort)") if lacking else "fine"

    server.default = reply
    for _ in range(2):
        await ask(wire_api, reasoning_effort="max")
    assert ["'high'" in str(request.body) for request in server.requests] == [0, 0, 1, 1]
    with pytest.raises(ModelError, match="Unsupported value"):
        await ask("responses", reasoning_effort="silly")


async def test_what_one_effort_taught_does_not_hold_for_another(ask, server):
    server.script(Fail(400, "This model does not support effort level 'xhigh'."), "fine", "fine")
    await ask("anthropic", reasoning_effort="xhigh")
    await ask("anthropic", reasoning_effort="high")
    assert server.requests[-1].body["output_config"] == {"effort": "high"}


async def test_a_refusal_inside_a_stream_is_answered_unless_text_was_shown(ask, server):
    error = {"code": "invalid_image", "message": "The image is not valid."}
    failed = {"type": "response.failed", "response": {"error": error}}
    shown = {"type": "response.output_text.delta", "delta": "I see"}
    picture = Message("user", (Image("image/png", "eA=="),))
    server.script(stream(failed), "fine", stream(shown, failed), "doubled")
    assert (await ask("responses", picture)).message.text == "fine"
    with pytest.raises(ModelError, match="not valid"):
        await ask("responses", picture)


@pytest.mark.parametrize(
    ("reply", "signature"),
    [
        (thinking({"thinking": "Hm.", "signature": "sig"}, {"signature": "sig"}), "sig"),
        (thinking({"thinking": ""}, {"thinking": "Hm."}, {"signature": ""}), ""),
    ],
)
async def test_thinking_goes_back_as_anthropics_sdk_sends_it(ask, server, reply, signature):
    server.script(reply, "fine")
    await ask("anthropic", (await ask("anthropic")).message, Message("user", (Text("more"),)))
    block = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    assert server.requests[1].body["messages"][1]["content"][0] == block


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"1e999"])
async def test_what_a_server_wants_back_is_dropped_if_no_log_could_hold_it(ask, server, number):
    reply = thinking({"thinking": "Hm."}, {"signature": "sig"})
    server.script(Raw(reply.body.replace(b'"sig"', number)))
    message = (await ask("anthropic")).message
    assert (message.text, message.reasoning, message.provider_data) == ("x", "Hm.", None)


async def test_an_empty_description_is_left_out(ask, server, wire_api):
    """Bedrock refuses one."""
    server.script("fine")
    await ask(wire_api, tools=[ToolSpec("ls", "", {})])
    assert "description" not in server.requests[0].offered["ls"]


async def test_a_word_that_only_contains_vision_costs_no_image(ask, server):
    server.default = Fail(500, "The provisioned deployment failed.")
    with pytest.raises(ModelError):
        await ask("chat", Message("user", (Image("image/png", "eA=="),)))
    assert len(server.requests) == 1


async def test_a_server_gets_its_own_call_ids_back_and_no_other_does(ask, server):
    own = "functions.shell:0"
    server.script(Call("shell", call_id=own), "fine", "fine")
    message = (await ask("chat")).message
    history = message, ToolResult(message.calls[0].call_id, "completed", (Text("ok"),))
    await ask("chat", *history)
    await ask("anthropic", *history)
    assert [str(request.body).count(own) for request in server.requests] == [0, 2, 0]

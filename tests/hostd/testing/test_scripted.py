"""The scripted model, as the vendors' own SDKs see it."""

import json
import socket
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest

from hostd.testing.scripted import Call, Cut, Fail, Hold, Raw, Say, ScriptedModel

HELLO = [{"role": "user", "content": "hello"}]
STORY = [Say(["Let me ", "look."], reasoning="Hm."), Call("ls", {"path": "é"}), Call("pwd")]


@pytest.fixture
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def http():
    with httpx2.Client(trust_env=False, verify=False) as client:
        yield client


def sdk(vendor, url, http):
    return vendor.Client(
        base_url=url, api_key="k", max_retries=0, http_client=http, _strict_response_validation=True
    )


def chat(messages=HELLO, **more):
    return {"model": "m", "stream": True, "messages": messages, **more}


def test_the_openai_sdk_reads_a_responses_stream(server, http):
    server.script(STORY)
    client = sdk(openai, server.url, http)
    with client.responses.stream(model="m", input="hello", instructions="Be brief.") as stream:
        response = stream.get_final_response()
    reasoning, _, first, second = response.output
    assert (reasoning.summary[0].text, response.output_text) == ("Hm.", "Let me look.")
    assert (first.name, json.loads(first.arguments), second.name) == ("ls", {"path": "é"}, "pwd")
    assert (server.requests[0].instructions, server.requests[0].last_user) == ("Be brief.", "hello")


def test_the_openai_sdk_reads_a_chat_stream(server, http):
    server.script(STORY)
    with sdk(openai, server.url, http).chat.completions.stream(model="m", messages=HELLO) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "Let me look.")
    assert [json.loads(c.function.arguments) for c in message.tool_calls] == [{"path": "é"}, {}]


def test_the_anthropic_sdk_reads_a_messages_stream(server, http):
    server.script(STORY)
    client = sdk(anthropic, server.url.removesuffix("/v1"), http)
    with client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
        thinking, text, first, second = stream.get_final_message().content
    assert (thinking.thinking, text.text) == ("Hm.", "Let me look.")
    assert (first.input, second.input) == ({"path": "é"}, {})


def test_the_sdks_read_the_output_limit_the_usage_and_errors(server, http):
    server.default = Say("So", truncated=True, input_tokens=7)
    client = sdk(openai, server.url, http)
    *_, last = client.responses.create(model="m", input="hello", stream=True)
    assert last.response.incomplete_details.reason == "max_output_tokens"
    *_, end, counts = client.chat.completions.create(**chat(stream_options={"include_usage": True}))
    assert (end.choices[0].finish_reason, counts.usage.prompt_tokens) == ("length", 7)
    messages = sdk(anthropic, server.url.removesuffix("/v1"), http).messages
    with messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
        message = stream.get_final_message()
    assert (message.stop_reason, message.usage.input_tokens) == ("max_tokens", 7)

    server.default = Fail(429, "slow down")
    with pytest.raises(openai.RateLimitError, match="slow down"):
        client.chat.completions.create(**chat())
    with pytest.raises(anthropic.RateLimitError, match="rate_limit_error"):
        messages.create(max_tokens=9, **chat())


def test_a_connection_ends_if_the_client_asks(server):
    server.script("hi")
    body = json.dumps(chat())
    head = f"POST /v1/chat/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 10) as client:
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        with client.makefile("rb") as reader:
            assert b"[DONE]" in reader.read()


def test_a_call_to_a_custom_tool_carries_bare_text(server, http):
    server.script(Call("apply_patch", {"input": "*** Begin Patch"}))
    tools = [{"type": "custom", "name": "apply_patch"}]
    with sdk(openai, server.url, http).responses.stream(model="m", input="x", tools=tools) as s:
        (call,) = s.get_final_response().output
    assert (call.type, call.input) == ("custom_tool_call", "*** Begin Patch")


def test_replies_come_in_order_on_one_connection_and_then_the_default(server, http):
    server.script(Fail(429, "slow down", retry_after=3), Raw(b"as is"))
    post = lambda: http.post(f"{server.url}/chat/completions", json=chat())  # noqa: E731
    assert post().headers["retry-after"] == "3"
    assert post().text == "as is"
    assert "no reply left" in post().json()["error"]["message"]
    server.default = lambda request: request.last_user.upper()
    assert "HELLO" in post().text
    assert [request.connection for request in server.requests] == [1] * 4


def called(name="ls", arguments="{}"):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize(
    ("history", "reason"),
    [
        ([called()], "no result follows"),
        ([called(), *HELLO, RESULT], "no result follows"),
        ([RESULT], "answers no call"),
        ([called(), RESULT, called(), RESULT], "not unique"),
        ([called(name="a.b"), RESULT], "tool name"),
        ([called(arguments='{"a'), RESULT], "not a JSON object"),
        ([{"content": "x"}], "malformed"),
    ],
)
def test_an_invalid_history_is_refused(server, http, history, reason):
    server.default = "fine"
    response = http.post(f"{server.url}/chat/completions", json=chat(HELLO + history))
    assert response.status_code == 400
    assert reason in server.requests[0].refusal


def test_a_cut_stream_breaks_off_inside_the_arguments(server, http):
    server.script(Cut(Call("ls", "firstsecond")))
    lines = []
    with (
        http.stream("POST", f"{server.url}/chat/completions", json=chat()) as response,
        pytest.raises(httpx2.RemoteProtocolError),
    ):
        lines.extend(response.iter_lines())
    assert "first" in "".join(lines)
    assert "second" not in "".join(lines)


def test_a_held_stream_goes_on_when_released_and_notices_a_client_that_leaves(server, http):
    released, left = Hold("one", then="two"), Hold()
    server.script(released, left)
    with http.stream("POST", f"{server.url}/chat/completions", json=chat()) as response:
        assert released.started.wait(10)
        released.release()
        assert b"two" in response.read()
    with http.stream("POST", f"{server.url}/chat/completions", json=chat()):
        assert left.started.wait(10)
    assert left.disconnected.wait(10)
    assert not released.disconnected.is_set()


def test_a_mistake_in_the_script_is_raised_when_the_server_closes(http):
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda request: 1 / 0) as model:
        response = http.post(f"{model.url}/chat/completions", json=chat())
    assert response.status_code == 400

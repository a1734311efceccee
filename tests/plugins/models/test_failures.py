import json
import socket

import pytest

from hostd.testing.scripted import Fail, Raw
from hostd_models.failures import retry_after
from runtime_bridge import ModelError

KEY = "sk-test-0123456789"


async def failure(ask, wire_api="chat", **route):
    with pytest.raises(ModelError) as caught:
        await ask(wire_api, **route)
    return caught.value


def raw(status, body):
    return Raw(json.dumps(body).encode(), status=status, content_type="application/json")


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (Fail(401, "No key"), "auth", "env_key in [model_providers.mine]"),
        (Fail(429, "You are out", code="insufficient_quota"), "quota", "Add credit"),
        (Fail(400, "Your credit balance is too low"), "quota", "Add credit"),
        (Fail(402, "Pay"), "quota", "Add credit"),
        (Fail(429, "Slow down, or see /billing"), "rate_limit", "Slow down"),
        (Fail(529, "Overloaded"), "overload", "Overloaded"),
        (Fail(400, "Too much", code="context_length_exceeded"), "window_exceeded", "larger window"),
        (Fail(400, "prompt is too long: 9 > 8"), "window_exceeded", "9 > 8"),
        (raw(400, {"error": {"type": "exceed_context_size_error"}}), "window_exceeded", "400"),
        (raw(400, {"object": "error", "message": "maximum context length"}), "window_exceeded", ""),
        (raw(404, {"error": "model 'm' not found"}), "bad_request", "has the model 'm'"),
        (raw(404, {"detail": "Not Found"}), "bad_request", 'wire_api = "chat"'),
        (raw(400, [{"error": {"message": "Bad field"}}]), "bad_request", "400: Bad field"),
        (Raw(b"<h1>Bad \x1bGateway</h1>" + b"x" * 10**5, status=502), "overload", ": Bad Gateway"),
        (Raw(b"", status=308, headers={"location": "/new"}), "bad_request", "308: /new"),
        (Raw(b"<html>\nSign in</html>"), "bad_request", "no event stream"),
        (raw(200, {"error": {"code": 401, "message": "Who?"}}), "auth", "Who?"),
        (Raw(b""), "network", "before the answer was complete"),
        (Raw(b"data: {oops}\n\n"), "network", "malformed event: {oops}"),
    ],
)
async def test_a_failure_is_classed_and_explained(ask, server, reply, kind, words):
    server.script(reply)
    error = await failure(ask, "responses")
    assert error.kind == kind
    assert words in str(error)
    assert str(error).startswith(f"{server.url}/responses ")
    assert len(str(error)) < 1000


@pytest.mark.parametrize(
    ("wire_api", "line", "kind"),
    [
        ("anthropic", 'data: {"type": "error", "error": {"type": "overloaded_error"}}', "overload"),
        ("responses", 'data: {"type": "error", "code": "rate_limit_exceeded"}', "rate_limit"),
        (
            "responses",
            'data: {"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}}',
            "bad_request",
        ),
        ("chat", 'data: {"error": {"code": 402, "message": "Pay"}, "choices": []}', "quota"),
        ("chat", 'error: {"code": 400, "message": "exceeds the context size"}', "window_exceeded"),
        ("chat", '{"error": "the runner stopped"}', "overload"),
        ("responses", 'data: {"error": {"code": "data_residency_mismatch"}}', "bad_request"),
        ("chat", 'data: {"choices": [{"finish_reason": "error"}]}', "overload"),
        ("chat", 'data: {"choices": [{"finish_reason": "content_filter"}]}', "refusal"),
    ],
)
async def test_an_error_inside_a_stream_is_classed(ask, server, wire_api, line, kind):
    server.script(Raw(f'data: {{"type": "ping"}}\n\n{line}\n\n'.encode()))
    assert (await failure(ask, wire_api)).kind == kind


async def test_retry_after_reaches_the_host(ask, server, wire_api):
    server.script(Fail(429, retry_after=7))
    assert (await failure(ask, wire_api)).retry_after == 7


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:01 GMT"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    assert retry_after(headers, now=100) == seconds


async def test_a_refused_connection_names_the_url(ask):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        error = await failure(ask, base_url=url)
    assert error.kind == "network"
    assert f"{url}/chat/completions could not be reached: connection refused" in str(error)


@pytest.mark.parametrize("url", ["", "localhost:11434", "http://[", "http://localhost:port/v1"])
async def test_a_base_url_that_is_none_says_what_one_looks_like(ask, url):
    assert "must be an http or https URL" in str(await failure(ask, base_url=url))


async def test_no_message_holds_a_secret_even_if_the_server_echoes_it(ask, server):
    server.default = lambda request: Fail(401, f"{request.path} {request.headers}")
    for route in (
        {"api_key": KEY},
        {"api_key": f"{KEY}\n{KEY}"},
        {"api_key": f"“{KEY}”"},
        {"headers": {"x-token": f"Token {KEY}"}},
        {"query": {"key": f"{KEY}/+"}},
        {"base_url": f"{server.url}?key={KEY}"},
        {"base_url": server.url.replace("//", f"//me:{KEY}@")},
    ):
        error = await failure(ask, **route)
        assert error.kind == "auth"
        assert KEY not in str(error)
        assert "bWU6" not in str(error)  # "me:" in base64.


async def test_a_wait_that_only_the_message_names_reaches_the_host(ask, server):
    error = {"code": "rate_limit_exceeded", "message": "Please try again in 1m2.5s. See the docs."}
    event = {"type": "response.failed", "response": {"error": error}}
    server.script(Raw(f"data: {json.dumps(event)}\n\n".encode()), Fail(429, "Try again in 20ms."))
    assert [(await failure(ask, "responses")).retry_after for _ in range(2)] == [62.5, 0.02]


async def test_a_server_can_forbid_a_retry(ask, server):
    server.script(Raw(b"", status=500, headers={"x-should-retry": "false"}))
    assert (await failure(ask)).retry_after == float("inf")


@pytest.mark.parametrize(
    ("delta", "words"),
    [
        ({"stop_reason": "refusal", "stop_details": {"explanation": "Too risky"}}, "Too risky"),
        ({"stop_reason": "schema_enforcement_failed"}, "gave up"),
    ],
)
async def test_an_answer_that_anthropic_takes_back_is_a_failure(ask, server, delta, words):
    event = {"type": "message_delta", "delta": delta}
    server.script(Raw(f"data: {json.dumps(event)}\n\n".encode()))
    assert words in str(await failure(ask, "anthropic"))

"""JSON-RPC on the real socket, with raw bytes."""

import asyncio
import json

import anyio
import jsonschema
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from hostd.client import RpcError
from hostd.home import Home
from hostd.rpc.methods.params import Input
from hostd.testing import Hold
from runtime_bridge import HostError


async def dial(host):
    with Home(host.home).socket_address() as address:
        return await anyio.connect_unix(address)


async def exchange(host, *chunks):
    """Send, half-close, and read to the end, as `echo | socat` does."""
    async with await dial(host) as stream:
        for chunk in chunks:
            await stream.send(chunk.encode() if isinstance(chunk, str) else chunk)
        await stream.send_eof()
        received = b"".join([data async for data in stream])
    return [json.loads(line) for line in received.splitlines()]


def request(method, params=None, **id_member):
    given = {} if params is None else {"params": params}
    return {"jsonrpc": "2.0", "method": method, **given, **id_member}


def result(value, request_id):
    return {"jsonrpc": "2.0", "result": value, "id": request_id}


def error(code, message, request_id=None):
    return {"jsonrpc": "2.0", "error": {"code": code, "message": message}, "id": request_id}


def without_data(answer):
    if isinstance(answer, list):
        return [without_data(member) for member in answer]
    answer.get("error", {}).pop("data", None)
    return answer


INVALID = error(-32600, "Invalid Request")
UNPARSED = error(-32700, "Parse error")


@pytest.fixture
def heard(host):
    """Serves the methods that the specification's examples call."""
    bridge, notes = host.bridge(), []

    def subtract(minuend: int, subtrahend: int) -> int:
        return minuend - subtrahend

    def total(*numbers: int) -> int:
        return sum(numbers)

    bridge.add_method("subtract", subtract)
    bridge.add_method("sum", total)
    bridge.add_method("get_data", lambda: ["hello", 5])
    for name in ("update", "notify_hello", "notify_sum"):
        bridge.add_method(name, lambda *values: notes.append(values))
    return notes


async def test_every_example_in_the_specification_holds(host, heard):
    mixed = [
        request("sum", [1, 2, 4], id="1"),
        request("notify_hello", [7]),
        request("subtract", [42, 23], id="2"),
        {"foo": "boo"},
        request("foo.get", {"name": "myself"}, id="5"),
        request("get_data", id="9"),
    ]
    mixed_answer = [
        result(7, "1"),
        result(19, "2"),
        INVALID,
        error(-32601, "Method not found", "5"),
        result(["hello", 5], "9"),
    ]
    examples = [
        (request("subtract", [42, 23], id=1), [result(19, 1)]),
        (request("subtract", [23, 42], id=2), [result(-19, 2)]),
        (request("subtract", {"subtrahend": 23, "minuend": 42}, id=3), [result(19, 3)]),
        (request("subtract", {"minuend": 42, "subtrahend": 23}, id=4), [result(19, 4)]),
        (request("update", [1, 2, 3, 4, 5]), []),
        (request("foobar"), []),
        (request("foobar", id="1"), [error(-32601, "Method not found", "1")]),
        ('{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]', [UNPARSED]),
        (request(1, "bar"), [INVALID]),
        (json.dumps([request("sum", [1], id="1")])[:-1] + ', {"jsonrpc", "method"]', [UNPARSED]),
        ([], [INVALID]),
        ([1], [[INVALID]]),
        ([1, 2, 3], [[INVALID] * 3]),
        (mixed, [mixed_answer]),
        ([request("notify_sum", [1, 2, 4]), request("notify_hello", [7])], []),
    ]
    for message, expected in examples:
        line = message if isinstance(message, str) else json.dumps(message)
        assert without_data(await exchange(host, line + "\n")) == expected, line
    assert sorted(heard) == [(1, 2, 3, 4, 5), (1, 2, 4), (7,), (7,)]


async def test_an_id_is_echoed_only_if_it_may_be_one(host, heard):
    line = '{"jsonrpc": "2.0", "method": "get_data", "id": %s}\n'
    for text, expected in [("null", None), ("0", 0), ('""', ""), ("1.5", 1.5)]:
        assert await exchange(host, line % text) == [result(["hello", 5], expected)]
    for text in ["true", "{}"]:
        assert without_data(await exchange(host, line % text)) == [INVALID]
    for text in ["NaN", "1e999"]:
        assert without_data(await exchange(host, line % text)) == [UNPARSED]


async def test_wrong_parameters_are_named_without_their_values(host, heard):
    with pytest.raises(RpcError) as refused:
        await host.call("subtract", minuend="hunter2", extra=1)
    assert (refused.value.code, refused.value.kind) == (-32602, "invalid_params")
    assert all(name in str(refused.value) for name in ("minuend", "subtrahend", "extra"))
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("failure", [ValueError("hunter2"), SystemExit("hunter2")])
async def test_a_bug_in_a_method_tells_the_client_nothing_and_harms_nothing(host, failure):
    def broken():
        raise failure

    host.bridge().add_method("broken", broken)
    with pytest.raises(RpcError) as refused:
        await host.call("broken")
    assert refused.value.code == -32603
    assert "hunter2" not in str(refused.value)
    assert (await host.call("host.info"))["pid"]


async def test_an_application_error_carries_its_kind_and_a_bad_result_is_an_error(host):
    def refuse():
        raise HostError("Out of tea.", kind="no_tea", cups=0)

    bridge = host.bridge()
    bridge.add_method("refuse", refuse)
    bridge.add_method("odd", lambda: object())
    with pytest.raises(RpcError, match="Out of tea") as refused:
        await host.call("refuse")
    assert refused.value.data == {"kind": "no_tea", "cups": 0}
    with pytest.raises(RpcError, match="not JSON"):
        await host.call("odd")


async def test_requests_on_one_connection_run_side_by_side(host):
    bridge, opened = host.bridge(), anyio.Event()

    async def wait():
        await opened.wait()

    bridge.add_method("wait", wait)
    bridge.add_method("open", lambda: opened.set())
    lines = [json.dumps(request(name, id=name)) + "\n" for name in ("wait", "open")]
    assert {answer["id"] for answer in await exchange(host, *lines)} == {"wait", "open"}


async def test_lines_may_be_long_split_blank_or_unterminated(host):
    host.bridge().add_method("echo", lambda text: text)
    text = "é\u2028\udc80" + "x" * 5_000_000
    line = json.dumps(request("echo", [text], id=1))
    last = json.dumps(request("echo", ["last"], id=2))
    answers = await exchange(host, "\ufeff" + line[:9], line[9:] + "\r\n\r\n", last)
    assert answers == [result(text, 1), result("last", 2)]


async def test_a_line_past_the_limit_is_refused_and_the_next_one_answered(host, monkeypatch):
    for module in ("listener", "connection"):
        monkeypatch.setattr(f"hostd.rpc.{module}.MAX_LINE", 100_000)
    good = json.dumps(request("host.info", id=1))
    refused, answered = await exchange(host, "[" + " " * 1_000_000 + "]\n", good)
    assert refused["error"]["data"]["kind"] == "too_large"
    assert answered["id"] == 1


@pytest.mark.parametrize(
    "opening", [b"Content-Length: 2\r\n\r\n", b"\0\0\0\2{}", b"GET / HTTP/1.1\n"]
)
async def test_another_framing_is_told_about_this_one(host, opening):
    async with await dial(host) as stream:
        await stream.send(opening)
        answer = await BufferedByteReceiveStream(stream).receive_until(b"\n", 10_000)
    assert b"one JSON text a line" in answer


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(max_size=60) | st.just(b"[" * 100_000))
async def test_any_bytes_get_valid_errors_and_leave_the_connection_usable(host, junk):
    *refusals, last = await exchange(host, junk + b"\n", json.dumps(request("host.info", id=1)))
    assert last["id"] == 1
    assert all("error" in json.dumps(refusal) for refusal in refusals)


async def test_a_full_close_aborts_turn_run_but_not_turn_start(host, model):
    for method, ending in (("turn.run", "aborted"), ("turn.start", "completed")):
        model.script(hold := Hold(then="done"))
        session = await host.session()
        async with await dial(host) as stream:
            params = {"session_id": session, "input": "go"}
            await stream.send(json.dumps(request(method, params, id=1)).encode() + b"\n")
            await anyio.to_thread.run_sync(hold.started.wait)
        if method == "turn.start":
            hold.release()
        assert (await host.wait_for(session, "turn.finished"))["status"] == ending


async def test_discovery_describes_the_live_methods_with_valid_schemas(host, heard):
    document = await host.call("rpc.discover")
    methods = {method["name"]: method for method in document["methods"]}
    assert [param["name"] for param in methods["subtract"]["params"]] == ["minuend", "subtrahend"]
    assert [name for name, method in methods.items() if not method["description"]] == [
        name for name, method in methods.items() if method["x-owner"] == "plugin:test"
    ]
    given = next(param for param in methods["turn.run"]["params"] if param["name"] == "input")
    validator = jsonschema.Draft202012Validator(document | given["schema"])
    assert validator.is_valid([{"type": "text", "text": "hi"}])
    assert not validator.is_valid([{"type": "text"}])


async def test_a_plugin_can_serve_the_same_methods_on_a_stream_of_its_own(host):
    rpc, sent = await host.bridge().require("rpc"), []

    async def requests():
        yield json.dumps(request("host.info", id=1)).encode()

    async def send(line):
        sent.append(json.loads(line))

    await rpc.serve("web", requests(), send)
    assert sent[0]["result"]["home"] == str(host.home)


async def test_the_socket_and_the_home_are_private(host):
    assert (host.home / "hostd.sock").stat().st_mode & 0o777 == 0o600
    assert host.home.stat().st_mode & 0o777 == 0o700


async def test_a_quick_request_does_not_overtake_one_that_was_sent_before_it(host):
    async def first() -> None:
        pass

    host._host.bridge.add_method("first", first)
    lines = [json.dumps(request(name, id=name)) + "\n" for name in ("first", "host.info")]
    answers = await exchange(host, "".join(lines))
    assert [answer["id"] for answer in answers] == ["first", "host.info"]


async def test_the_answer_to_a_subscription_comes_before_its_events(host):
    call = request("session.subscribe", id=1)
    call["params"] = {"session_id": await host.session(), "after": 0}
    async with await dial(host) as stream:
        await stream.send(json.dumps(call).encode() + b"\n")
        lines = BufferedByteReceiveStream(stream)
        first, second = [json.loads(await lines.receive_until(b"\n", 1 << 20)) for _ in range(2)]
    assert (first.get("id"), second.get("method")) == (1, "session.event")


async def test_a_client_that_asks_without_reading_is_not_buffered_for_without_end(
    host, monkeypatch
):
    monkeypatch.setattr("hostd.rpc.connection.STOP_READING_BYTES", 1 << 20)
    answered = []

    def large() -> str:
        answered.append(1)
        return "x" * (1 << 20)

    host._host.bridge.add_method("large", large)
    async with await dial(host) as stream:
        await stream.send((json.dumps(request("large", id=1)) + "\n").encode() * 20)
        await anyio.wait_all_tasks_blocked()
        await host.call("host.info")
        assert 0 < len(answered) < 5
        await stream.send_eof()
        assert sum([data.count(b"\n") async for data in stream]) == 20


async def test_a_stream_s_subscriptions_end_side_by_side(host):
    """One after the other, they would outlast the deadline of the plugin's call on a busy loop."""
    rpc, subscribed = await host.bridge().require("rpc"), asyncio.Queue()
    sessions = [await host.session() for _ in range(20)]

    async def requests():
        for session in sessions:
            call = {"method": "session.subscribe", "params": {"session_id": session}}
            yield json.dumps({"jsonrpc": "2.0", "id": 1, **call}).encode()
        await anyio.sleep_forever()

    serving, ticks = asyncio.create_task(rpc.serve("web", requests(), subscribed.put)), 0
    for _ in sessions:
        await subscribed.get()
    serving.cancel()
    while not serving.done():
        ticks += 1
        await asyncio.sleep(0)
    assert ticks < len(sessions)


async def test_the_census_leaves_out_what_an_answered_request_is_just_letting_go(host):
    async def announce() -> None:
        host._host.kernel.emit({"type": "agent.changed", "name": "any", "revision": 1, "by": None})

    host._host.bridge.add_method("announce", announce)
    lines = [json.dumps(request(name, id=name)) + "\n" for name in ("announce", "host.resources")]
    async with await dial(host) as stream:
        answers, counts = BufferedByteReceiveStream(stream), []
        for sent in (lines[1:], lines):
            await stream.send("".join(sent).encode())
            *_, last = [await answers.receive_until(b"\n", 1 << 20) for _ in sent]
            counts.append(json.loads(last)["result"]["counts"])
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["go"], "item 1 is not an object"),
        ([{"role": "user", "content": "go"}], 'item 1 has no "type"'),
        ([{"type": "text", "text": "a"}, {"type": "input_text"}], 'item 2 has an unknown "type"'),
        ([{"type": "image", "url": "a"}], 'item 1 has no "media_type"'),
        ([{"type": "image", "media_type": "image/png", "data": "?"}], "must be base64"),
        ([{"type": "text", "text": 1}], 'item 1 has a wrong "text"'),
        ({"type": "text", "text": "go"}, "neither text nor a list"),
    ],
)
def test_a_malformed_input_is_told_its_cause_and_the_right_shape(given, cause):
    with pytest.raises(ValidationError) as refused:
        TypeAdapter(Input).validate_python(given)
    [error] = refused.value.errors()
    assert cause in error["msg"]
    assert '{"type": "text", "text": ...}' in error["msg"]

import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.client import Disconnected, RpcError, UsageError, _protocol
from hostd.client._protocol import Exchange


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n"


@pytest.mark.off_protocol
@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.permutations(range(4)), st.integers(1, 200))
def test_answers_find_their_requests_in_any_order_and_however_they_are_split(order, size):
    exchange = Exchange()
    requests = [exchange.request("echo", [n]) for n in range(4)]
    stream = b"".join(
        line(id=json.loads(requests[n][0])["id"], result=f"{n}\u2028查")
        + line(method="session.event", params={"session_id": "s", "seq": n})
        for n in order
    )
    for start in range(0, len(stream), size):
        exchange.feed(stream[start : start + size])
    assert [reply.result() for _, reply in requests] == [f"{n}\u2028查" for n in range(4)]
    assert [event["seq"] for event in exchange.events["s"]] == order


def test_a_closed_connection_fails_pending_and_later_calls():
    exchange = Exchange()
    _, reply = exchange.request("slow", None)
    exchange.feed(b"")
    with pytest.raises(Disconnected):
        reply.result()
    with pytest.raises(Disconnected):
        exchange.request("later", None)


def test_an_error_for_no_request_is_not_waited_out():
    exchange = Exchange()
    _, reply = exchange.request("any", None)
    exchange.feed(line(id=None, error={"code": -32000, "message": "Refused."}))
    with pytest.raises(RpcError, match="Refused"):
        reply.result()


def test_a_request_past_the_limit_is_refused_before_it_is_sent(monkeypatch):
    monkeypatch.setattr(_protocol, "MAX_LINE", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        Exchange().request("big", ["x" * (1 << 20)])


def test_an_error_crosses_to_another_process_whole():
    error = pickle.loads(pickle.dumps(RpcError(-32000, "Busy.", {"kind": "busy"})))
    assert (error.code, error.kind, str(error)) == (-32000, "busy", "Busy.")


@pytest.mark.off_protocol
@pytest.mark.parametrize("asked_before_the_loss", [True, False])
def test_the_first_turn_after_a_crash_carries_the_environment_again(asked_before_the_loss):
    def turn(name):
        return exchange.request("turn.run", {"session_id": "s", "input": "Go.", "turn_id": name})[0]

    exchange, env = Exchange(reconnect=True), {"PATH": "/project/bin"}
    exchange.request("session.create", {"cwd": "/", "env": env})
    exchange.feed(line(id=1, result={"session_id": "s"}))
    if asked_before_the_loss:
        assert b"env" not in turn("first")
    exchange.feed(b"")
    sent = json.loads(exchange.resume() or turn("first"))
    assert sent["params"]["env"] == env
    exchange.feed(line(id=sent["id"], result={}))
    assert b"env" not in turn("second")

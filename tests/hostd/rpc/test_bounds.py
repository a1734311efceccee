"""Whatever a client sends and however slowly it reads, its connection holds a bounded amount."""

import json
from collections import Counter

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.rpc import connection, dispatch
from runtime_bridge import Caller
from tests.hostd.rpc.test_protocol import dial, exchange


def call(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def kinds(answers):
    return Counter(each["error"]["data"]["kind"] if "error" in each else "ok" for each in answers)


async def test_a_batch_stops_running_members_once_its_answer_is_too_large(host, monkeypatch):
    monkeypatch.setattr(connection, "MAX_BATCH_REPLY", 25_000)
    ran = []
    host._host.bridge.add_method("large", lambda: ran.append(1) or "x" * 10_000)
    [answers] = await exchange(host, lines([call("large", n) for n in range(50)]))
    assert [answer["id"] for answer in answers] == list(range(50))
    assert (kinds(answers), len(ran)) == ({"ok": 3, "too_large": 47}, 3)


async def test_reads_of_a_closed_session_do_not_all_start_when_it_opens(host, monkeypatch):
    monkeypatch.setattr(connection, "MAX_BATCH_REPLY", 25_000)
    items = [{"role": "user", "text": "x" * 10_000}]
    session = await host.call("session.import", cwd="/", origin="test", items=items)
    await host.call("session.close", **session)
    [answers] = await exchange(host, lines([call("session.events", **session)] * 50))
    assert kinds(answers) == {"ok": 3, "too_large": 47}


async def test_a_connection_full_of_large_requests_still_takes_small_ones(host, monkeypatch):
    monkeypatch.setattr(connection, "MAX_PENDING_BYTES", 25_000)
    released = anyio.Event()

    async def hold(text: str) -> None:
        await released.wait()

    host._host.bridge.add_method("hold", hold)
    host._host.bridge.add_method("release", lambda: released.set())
    held = [call("hold", n, text="x" * 10_000) for n in range(4)]
    answers = await exchange(host, lines(*held, call("release", 9)))
    assert kinds(answers) == {"ok": 3, "busy": 2}
    assert {answer["id"] for answer in answers if "error" in answer} == {2, 3}


async def test_a_line_of_very_many_values_is_refused_and_a_text_of_commas_is_not(host):
    many = dispatch.MAX_VALUES + 1
    answers = await exchange(
        host, lines([[]] * many, call("session.get", session_id='\\",' * many))
    )
    assert kinds(answers) == {"too_large": 1, "invalid_params": 1}


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.text('\\",[{a'), min_size=1), st.integers(1, 7))
async def test_values_are_counted_outside_strings_wherever_a_chunk_ends(texts, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "_CHUNK", chunk)
        assert await dispatch._count_values(json.dumps(texts).encode()) == len(texts)


async def test_a_client_that_never_reads_its_notifications_is_dropped(host, monkeypatch):
    monkeypatch.setattr(connection, "MAX_UNSENT", 1 << 20)
    dropped = anyio.Event()

    def flood(caller: Caller) -> None:
        caller.bridge.defer(dropped.set)
        for _ in range(100):
            caller.notify("news", {"text": "x" * 100_000})

    host._host.bridge.add_method("flood", flood)
    async with await dial(host) as stream:
        await stream.send(lines(call("flood")).encode())
        await dropped.wait()
    assert (await host.call("host.info"))["clients"] == 1


async def test_notifications_that_were_sent_just_before_a_hangup_all_run(host):
    ran, all_ran = [], anyio.Event()
    host._host.bridge.add_method("note", lambda: ran.append(1) or len(ran) < 200 or all_ran.set())
    async with await dial(host) as stream:
        await stream.send(lines(*[{"jsonrpc": "2.0", "method": "note"}] * 200).encode())
    await all_ran.wait()

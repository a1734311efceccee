import json
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import anyio
import anyio.lowlevel
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from hostd.client import Client
from hostd.home import Home
from hostd.sessions.log import SessionLog
from hostd.sessions.subscription import Subscription
from hostd.testing import Hold, Say
from runtime_bridge import Message, Text, TextDelta


async def until_finished(events):
    received = [await anext(events)]
    while received[-1]["type"] != "turn.finished":
        received.append(await anext(events))
    return received


async def test_deltas_arrive_in_order_before_their_message_and_are_not_logged(host, model):
    chunks = [f"{number} " for number in range(2_000)]
    model.script(Say(chunks))
    await host.client.subscribe(session := await host.session())
    await host.run("go", session)
    events = await until_finished(host.client.events(session))
    assert "".join(e["text"] for e in events if e["type"] == "text.delta") == "".join(chunks)
    assert [event["type"] for event in events[-3:]] == ["text.delta", "message", "turn.finished"]
    assert not await host.events(session, "text.delta")


async def test_subscribing_after_a_number_replays_from_there(host, model):
    model.script("one")
    await host.run("go", session := await host.session())
    await host.client.subscribe(session, after=2)
    assert [event["seq"] for event in await until_finished(host.client.events(session))] == [
        3,
        4,
        5,
    ]


@pytest.mark.slow
async def test_a_subscriber_that_does_not_read_costs_no_memory_and_misses_nothing(host):
    async def flood(turn):
        for number in range(30):
            for _ in range(100):
                turn.emit(TextDelta("x" * 10_000))
                await anyio.lowlevel.checkpoint()
            turn.emit(Message("assistant", (Text(f"message {number}"),)))

    host.bridge().add_runtime("flood", flood)
    session = await host.session(runtime="flood")
    with Home(host.home).socket_address() as address:
        stream = await anyio.connect_unix(address)
    async with stream:
        call = {"jsonrpc": "2.0", "id": 1, "method": "session.subscribe", "params": [session]}
        await stream.send(json.dumps(call).encode() + b"\n")
        lines = BufferedByteReceiveStream(stream)
        await lines.receive_until(b"\n", 1 << 20)
        tracemalloc.start()
        try:
            assert (await host.run("go", session))["status"] == "completed"
            assert tracemalloc.get_traced_memory()[1] < 10 << 20  # of 30 MB streamed
        finally:
            tracemalloc.stop()

        async def events():
            while True:
                yield json.loads(await lines.receive_until(b"\n", 1 << 20))["params"]

        received = await until_finished(reader := events())
        await reader.aclose()
    logged = [event["seq"] for event in await host.events(session)]
    assert [event["seq"] for event in received if "seq" in event] == logged[1:]


async def test_a_subscriber_that_is_behind_still_gets_what_no_log_repeats(host, tmp_path):
    sent, reading, done = [], anyio.Event(), anyio.Event()

    def notify(method, event):
        sent.append(event["type"])
        if event["type"] == "approval.requested":
            done.set()

    caller = SimpleNamespace(congested=True, notify=notify, drained=reading.wait)
    with closing(log := SessionLog(tmp_path / "log")):
        log.open()
        subscription = Subscription(host.bridge(), caller, "parent", log, 0)
        subscription.live({"type": "text.delta"}, "x" * 300_000)
        subscription.live({"type": "approval.requested", "child": "a sub-agent"})
        subscription.logged(log.append({"type": "message"}))
        reading.set()
        with anyio.fail_after(10):
            await done.wait()
    assert sent == ["message", "approval.requested"]


async def test_a_subscriber_is_told_that_the_session_was_closed(host):
    await host.client.subscribe(session := await host.session())
    await host.call("session.close", session_id=session)
    with anyio.fail_after(10):
        assert (await anext(host.client.events(session)))["type"] == "session.closed"


async def test_a_late_client_gets_the_text_so_far_and_the_unread_steering(host, model):
    model.script(held := Hold("Half a reply. ", then="The rest."), "Heard.")
    session = await host.session()
    async with Client(host.home, start=False) as early, Client(host.home, start=False) as late:
        await early.subscribe(session)
        await host.call("turn.start", session_id=session, input="Go")
        async for event in early.events(session):
            if event["type"] == "text.delta":
                break
        await host.call("turn.steer", session_id=session, input="Mind this")
        steering = (await host.call("session.get", session_id=session))["steering"]
        assert steering == [{"text": "Mind this", "images": 0}]
        await late.call("session.subscribe", {"session_id": session, "so_far": True})
        held.release()
        text = ""
        async for event in late.events(session):
            if event["type"] == "message":
                break
            text += event["text"]
    assert text == "Half a reply. The rest."

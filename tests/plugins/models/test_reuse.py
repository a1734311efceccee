"""What is kept of a history's bytes never shows in a request."""

import json
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd_models import anthropic, bodies, chat, responses
from hostd_models.bodies import BodyEncoder
from hostd_models.history import HistoryRepairer
from runtime_bridge import Image, Message, ModelRequest, ModelRoute, Text, ToolCall, ToolResult

WIRES = [responses.WIRE, chat.WIRE, anthropic.WIRE]
ROUTE = ModelRoute("p", "w", "m")
EXCHANGE = [Message("user", (Text("hi"),)), Message("assistant", (Text("ho"),))]

parts = st.lists(
    st.sampled_from([Text("a"), Text(" "), Text("]}"), Image("image/png", "eA==")]), max_size=2
)
messages = st.builds(
    lambda r, p: [Message(r, tuple(p))], st.sampled_from(["user", "assistant"]), parts
)
calls = st.builds(
    lambda call_id, p: [
        Message("assistant", calls=(ToolCall(call_id, "ls", ""),)),
        ToolResult(call_id, "completed", tuple(p)),
    ],
    st.sampled_from(["a", "b", "no good"]),
    parts,
)


def in_one_piece(wire, request, applied):
    body = wire.base_body(request, applied)
    history = wire.messages(
        list(HistoryRepairer(ROUTE.origin, images=True).repair(request.surface)), applied
    )
    wire.add_cache_marks(history, applied)
    [*body.values()][-1].extend(history)
    return body


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    wire=st.sampled_from(WIRES),
    applied=st.sampled_from([set(), {chat.ALTERNATE}]),
    instructions=st.sampled_from(["", "["]),
    steps=st.lists(messages | calls | st.integers(0, 3), min_size=8, max_size=20),
)
def test_a_history_that_grows_and_is_rewritten_is_sent_as_if_encoded_whole(
    wire, applied, instructions, steps
):
    kept, blocks = BodyEncoder(wire), []
    for step in steps:
        if isinstance(step, int):
            blocks[step : step + 1] = [EXCHANGE[:1]]
        else:
            blocks.append(step)
        surface = [item for block in blocks for item in block] + EXCHANGE[:1]
        for items in (surface[:-1], surface)[len(blocks) % 2 :]:
            request = ModelRequest(ROUTE, instructions, items, cache_key="session")
            sent, whole = (
                json.loads(kept.encode(request, applied)),
                in_one_piece(wire, request, applied),
            )
            assert unmarked(sent) == unmarked(whole)
        assert sent == whole


def unmarked(body):
    return json.dumps(body).replace(', "cache_control": {"type": "ephemeral"}', "")


def calls_made_by(function, *arguments):
    events = []
    sys.setprofile(lambda *event: events.append(None))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
def test_a_late_request_takes_no_more_steps_than_an_early_one(wire):
    kept = BodyEncoder(wire)
    requests = [ModelRequest(ROUTE, "", EXCHANGE * n, cache_key="session") for n in range(50)]
    steps = [calls_made_by(kept.encode, request, set()) for request in requests]
    assert min(steps[-3:]) == min(steps[5:8])


def test_the_histories_sent_longest_ago_make_room(monkeypatch):
    kept, request = BodyEncoder(chat.WIRE), ModelRequest(ROUTE, "", EXCHANGE * 50, cache_key="a")
    monkeypatch.setattr(bodies, "MAX_KEPT_BYTES", 2 * len(kept.encode(request, set())))
    steps = [calls_made_by(kept.encode, replace(request, cache_key=k), set()) for k in "bacab"]
    assert [count < max(steps) / 2 for count in steps] == [False, True, False, True, False]

"""The fold keeps its flat list of items as it goes. That must equal making it afresh."""

from hypothesis import given
from hypothesis import strategies as st

from hostd.sessions.codec import encode_item
from hostd.sessions.surface import Surface
from runtime_bridge import Message, Text, ToolCall

CALL_IDS = st.sampled_from("abc")
SEQS = st.integers(1, 12)
MESSAGES = st.builds(
    lambda text, ids: encode_item(
        Message("assistant", (Text(text),), calls=tuple(ToolCall(i, "t", "{}") for i in ids))
    ),
    st.sampled_from("xyz"),
    st.lists(CALL_IDS, max_size=2, unique=True),
)


def event(kind, **fields):
    return st.fixed_dictionaries({"type": st.just(kind), "turn_id": st.just("t"), **fields})


ITEMS = st.lists(MESSAGES, max_size=2)
EVENTS = st.one_of(
    MESSAGES.map(lambda fields: {"type": "message", **fields}),
    event("tool.started", call_id=CALL_IDS),
    event("tool.finished", call_id=CALL_IDS, output=st.just("out"), status=st.just("completed")),
    event("surface.replaced", items=ITEMS, replaces=st.lists(SEQS, max_size=3)),
    event("surface.replaced", items=ITEMS, replaces=st.just([]), after=SEQS),
    event("turn.finished"),
)


@given(st.lists(st.tuples(EVENTS, st.booleans()), min_size=6, max_size=16))
def test_the_items_are_those_of_the_blocks_whenever_they_are_read(steps):
    surface = Surface()
    for seq, (fields, read) in enumerate(steps, 1):
        surface.apply({"seq": seq, **fields})
        if read or seq == len(steps):
            assert list(surface.items) == [item for each in surface.blocks for item in each.items]

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.wire import decode_line, encode_line

TEXTS = st.text() | st.sampled_from(["NaN", "-Infinity", "a\u2028b\u2029", "\udc80", "\n\r\x85"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_a_value_is_one_line_that_reads_back_the_same(value):
    line = encode_line(value)
    assert json.loads(line) == decode_line(line) == value
    assert [line.decode().count(mark) for mark in "\n\u2028\u2029"] == [1, 0, 0]


@pytest.mark.parametrize("number", ["nan", "inf", "-inf"])
@pytest.mark.parametrize("beside", ["plain", "\udc80"], ids=["plain", "a lone surrogate"])
def test_a_number_that_json_lacks_is_refused(number, beside):
    with pytest.raises(ValueError, match="JSON"):
        encode_line([beside, {"deep": float(number)}])

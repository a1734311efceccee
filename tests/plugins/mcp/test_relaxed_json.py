import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd_mcp.relaxed_json import MAX_DEPTH, loads

TEXT = st.text(st.sampled_from("a '\"\\/*,:]}{[\n\u00a0é"), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


@given(VALUES, st.sampled_from([None, 2]), st.booleans())
def test_strict_json_is_read_as_it_is(value, indent, ascii_only):
    assert loads(json.dumps(value, indent=indent, ensure_ascii=ascii_only)) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": [1, 2, /* it\'s "x" */ ], // don\'t\n}', {"a": [1, 2]}),
        ("{a_1: true, $b: null}", {"a_1": True, "$b": None}),
        (r"""{'a': 'it\'s "//x", \\'}""", {"a": 'it\'s "//x", \\'}),
        ('{\u00a0"a":\u00a0"\u00a0"}', {"a": "\u00a0"}),
    ],
)
def test_the_relaxed_forms_are_read(text, value):
    assert loads(text) == value


def test_an_error_names_the_line_of_the_original():
    with pytest.raises(json.JSONDecodeError) as refused:
        loads('/* one\ntwo */ {\n"a": 1 2}')
    assert refused.value.lineno == 3


@pytest.mark.parametrize("unit", ["[", "/* ", '"\\', "'\\", "a", ", ", "[1,,"])
def test_a_long_run_of_what_is_never_closed_is_refused(unit):
    with pytest.raises(ValueError, match=rf"line 1|{MAX_DEPTH} levels"):
        loads("[" + unit * 100_000)

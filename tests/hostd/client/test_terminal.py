import io
import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.client.terminal import fit, plain, table, to_json, visible, width

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)
texts = st.text(st.sampled_from("\x1b[]0;m\\\x07\x9b\r\n\t\b\x7f\u202e\u200b\ud800a é查"))


def is_harmless(text):
    return "\u202e" not in text and all(
        c in "\n\t" or unicodedata.category(c) not in ("Cc", "Cs") for c in text
    )


@quick
@given(texts)
def test_no_control_character_survives(text):
    assert is_harmless(plain(text))
    assert is_harmless(visible(text))
    assert is_harmless(to_json(text))


@quick
@given(texts)
def test_json_stays_exact(text):
    assert json.loads(to_json({"text": text}, indent=2)) == {"text": text}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("a\x1b]52;c;eA==\x07b", "ab"),
        ("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]0;never ended\nnext", "0;never ended\nnext"),
        ("one\r\ntwo\t查询 👩\u200d💻", "one\ntwo\t查询 👩\u200d💻"),
    ],
)
def test_escape_codes_go_whole_and_text_stays(text, expected):
    assert plain(text) == expected


def test_what_would_not_show_is_spelled_out():
    assert visible("rm\x1b[2K\r ls\u200b é") == r"rm\x1b[2K\r ls\u200b é"


@quick
@given(st.text(st.sampled_from("a 查e\u0301")), st.integers(1, 12))
def test_a_fitted_line_fits_and_is_cut_only_if_it_must_be(text, cells):
    fitted = fit(text, cells)
    assert width(fitted) <= cells
    assert fitted == text if width(text) <= cells else text.startswith(fitted[:-1])


def test_a_table_aligns_wide_characters_and_keeps_a_row_on_one_line():
    out = io.StringIO()
    table([("ID", "TITLE"), ("查询", "two\nlines\x1b[2J"), (7, None)], out)
    assert out.getvalue() == "ID    TITLE\n查询  two lines\n7\n"

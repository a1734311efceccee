import re

from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.cli.chat.markdown import Renderer, Stream
from hostd.client.terminal import width

BLOCKS = (
    "# A title",
    "Some *words* that wrap, since there are so many of them, 还有一些中文字符.",
    "```python\nx = 1\n\ny = '''a\nb'''\nz = 3\nw = 4\n```",
    "- one\n- two\n  - deep\n- three\n- four\n- five",
    "1. first\n2. second",
    "> quoted\n> twice",
    "| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |\n| 5 | 6 |\n| a wider cell | 8 |",
)


def words(lines):
    return [line for line in lines if line]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(BLOCKS), max_size=4, unique=True), st.integers(3, 30))
def test_however_it_is_cut_a_stream_gives_the_lines_of_the_whole(blocks, step):
    text, renderer = "\n\n".join(blocks), Renderer(coloured=False)
    stream, lines = Stream(renderer, clock=lambda: 0), []
    for start in range(0, len(text), step):
        stream.feed(text[start : start + step])
        lines += stream.advance(30, room=3)
        assert len(stream.preview) <= 3
    lines += stream.finish(30)
    assert words(lines) == words(renderer.lines(text, 30))
    assert all(width(line) <= 30 for line in lines)


def test_a_long_block_scrolls_before_it_ends():
    stream = Stream(Renderer(coloured=False))
    stream.feed("```\n" + "".join(f"{number}\n" for number in range(10)))
    assert stream.advance(30, room=3) == list("0123456")
    assert stream.preview == list("789")


def test_nothing_is_hidden_and_no_escape_code_but_colour_comes_out():
    text = "Vec<T> <b>x</b> &#27;[2J &#x202e; \x1b]0;t\x07[a](http://b.test)\n\n[1]: http://c.test"
    shown = "\n".join(Renderer(coloured=True).lines(text, 80))
    uncoloured = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert all(part in uncoloured for part in ("Vec<T> <b>x</b>", "b.test", "c.test"))
    assert not {"\x1b", "\u202e"} & set(uncoloured)


def test_a_table_wraps_in_a_narrow_window():
    lines = Renderer(coloured=False).lines("| k |\n|-|\n| abcdefghijklmnopqrstuvwxyz |", 12)
    assert "abcdefghijklmnopqrstuvwxyz" in "".join(line.strip() for line in lines)

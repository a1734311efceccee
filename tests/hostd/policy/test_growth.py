"""Long lines and patterns with many stars. Each of these once took minutes."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.policy import shell
from hostd.policy.patterns import path_matches
from tests.hostd.policy.test_rules import GIT, said


def test_braces_that_never_close_are_a_plain_word():
    word = "{a:1," * 3_000
    assert shell.read(f"echo {word}").commands[0].words == ("echo", word)


def test_a_long_chain_is_read_whole_and_its_redirect_goes_to_the_last_command():
    line = shell.read("a && " * 4_000 + "git > log push")
    assert (len(line.commands), line.commands[-1].words) == (4_001, ("git", "push"))
    assert not line.unread


def test_a_line_that_the_grammar_chokes_on_is_not_allowed_unread(monkeypatch):
    monkeypatch.setattr(shell, "_MAX_SECONDS", 0.02)
    padding = "echo " + ")" * 100_000
    assert said(GIT, f"g=git; $g push\n{padding}") == "ask"
    assert said(GIT, f"git push\n{padding}") == "deny"


@pytest.mark.parametrize(
    ("size", "decision"), [(shell.MAX_LINE, "ask"), (shell.MAX_COMMAND, "deny")]
)
def test_padding_gets_no_line_past_the_rules(size, decision):
    assert said(GIT, "git status " + "x" * size) == decision


def test_only_lines_with_few_parts_are_read_on_the_event_loop():
    assert shell.is_quick("git status")
    assert not shell.is_quick("a && " * 10_000 + "a")
    assert not shell.is_quick("echo " + ")" * 30_000)


def test_many_stars_do_not_backtrack():
    assert not path_matches("*a" * 30 + "b", Path("/p/" + "a" * 200), Path("/p"))
    assert not path_matches("/**/a" * 30 + "/b", Path("/a" * 200), None)


@settings(max_examples=300, derandomize=True)
@given(
    st.lists(st.sampled_from(["a", "b", "*", "?", "**"]), min_size=1, max_size=3)
    .map("".join)
    .flatmap(lambda first: st.sampled_from([first, f"{first}/a", f"{first}/**/b*", f"*/{first}"])),
    st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=4),
)
def test_a_pattern_means_what_its_regular_expression_means(pattern, names):
    meaning = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    expression = re.sub(r"\*\*/|\*\*|\*|\?", lambda found: meaning[found[0]], pattern)
    expected = bool(re.match(f"{expression}/", "/".join(names) + "/"))
    assert path_matches(f"/p/{pattern}", Path("/p", *names), None) == expected

import shlex

from hypothesis import given, settings
from hypothesis import strategies as st

from hostd_codex.actions import read_command
from hostd_codex.items import LOGIN_ORIGIN, from_items, to_items
from runtime_bridge import Image, Message, ProviderData, Text, ToolCall, ToolResult

words = st.text(min_size=1, max_size=8)
texts = st.builds(Text, words)
images = st.just(Image("image/png", "AAAA"))


@st.composite
def exchanges(draw):
    """A user's message, an answer, and the results of its calls."""
    calls = draw(st.lists(st.builds(ToolCall, words, st.just("tool"), words), max_size=2))
    answer = Message(
        "assistant",
        tuple(draw(st.lists(texts, min_size=0 if calls else 1, max_size=2))),
        calls=tuple(calls),
        reasoning=draw(st.text(max_size=8)),
        provider_data=draw(st.none() | st.builds(ProviderData, words, st.just({"signed": 1}))),
    )
    results = [
        ToolResult(call.call_id, "completed", (draw(texts), *draw(st.lists(images, max_size=1))))
        for call in calls
    ]
    said = tuple(draw(st.lists(texts | images, min_size=1, max_size=2)))
    return [Message("user", said), answer, *results]


@settings(max_examples=30)
@given(st.lists(exchanges(), max_size=3))
def test_a_surface_comes_back_from_codex_as_it_went_in(history):
    surface = [item for exchange in history for item in exchange]
    assert from_items(list(to_items(surface, sealed=True))) == ("", surface)


@given(st.text(max_size=30))
def test_the_gate_judges_the_line_that_the_systems_shell_runs_or_else_the_whole_argv(line):
    assert read_command(shlex.join(["/bin/bash", "-c", line])) == line
    assert read_command(shlex.join(["./bash", "-c", line])) == ("./bash", "-c", line)


def test_a_login_s_phase_goes_back_to_openai_alone():
    data = ProviderData(LOGIN_ORIGIN, {"phase": "commentary"})
    said = [Message("assistant", (Text("Looking."),), provider_data=data)]
    phases = [list(to_items(said, sealed=sealed))[-1].get("phase") for sealed in (False, True)]
    assert phases == ["commentary", None]

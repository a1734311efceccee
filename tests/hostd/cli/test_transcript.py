import io

import pytest

from hostd.cli.describe import changed_files, progress_bar
from hostd.cli.questions import parse_answer, question
from hostd.cli.screen import Screen
from hostd.cli.transcript import Transcript


def drawn(*events, answers=True, verbose=False):
    out = io.StringIO()
    transcript = Transcript(Screen(out), answers=answers, verbose=verbose)
    for event in events:
        transcript.show(event)
    return out.getvalue().splitlines()


def delta(text):
    return {"type": "text.delta", "text": text}


def said(text, **more):
    return {"type": "message", "role": "assistant", "text": text, **more}


def started(call_id):
    return {"type": "tool.started", "call_id": call_id, "tool": "shell", "command": call_id}


def printed(call_id, text):
    return {"type": "tool.delta", "call_id": call_id, "text": text}


def finished(call_id, output):
    call = {"call_id": call_id, "tool": "shell"}
    return {"type": "tool.finished", **call, "status": "completed", "output": output}


def test_a_message_is_whole_whichever_deltas_were_dropped():
    assert drawn(delta("one "), said("one two")) == ["one two"]
    assert drawn(delta("one "), delta("three"), said("one two three"))[-1] == "one two three"


def test_a_retry_starts_the_message_afresh():
    retry = {"type": "model.retrying", "message": "Cut.", "delay": 1, "attempt": 1}
    assert drawn(delta("Hel"), retry | {"max_attempts": 5}, delta("Hello"), said("Hello")) == [
        "Hel",
        "Cut. Trying again in 1.0 s (1 of 5).",
        "Hello",
    ]


def test_a_message_that_turns_out_not_to_be_the_answer_is_still_shown():
    end = {"type": "turn.finished", "text": "Done."}
    events = said("Looking."), started("ls"), said("Done."), end
    assert drawn(*events, answers=False) == ["Looking.", "$ ls"]


@pytest.mark.parametrize("verbose", [False, True])
def test_reasoning_is_shown_once(verbose):
    thought = {"type": "reasoning.delta", "text": "Hm."}
    lines = drawn(thought, delta("Yes"), said("Yes", reasoning="Hm."), verbose=verbose)
    assert lines == ["Hm." if verbose else "Thinking: Hm.", "Yes"]


@pytest.mark.parametrize("live", [0, 7, 1000])
def test_long_output_shows_its_head_and_tail_however_much_came_live(live):
    output = "".join(f"{number}\n" for number in range(100))
    events = started("seq"), printed("seq", output[:live]), finished("seq", output)
    lines = [line.strip() for line in drawn(*events)]
    assert lines[1:] == [*map(str, range(8)), "… 80 lines more …", *map(str, range(88, 100))]
    assert len(drawn(*events, verbose=True)) == 101


def test_the_output_of_calls_that_run_together_is_told_apart():
    events = started("a"), started("b"), printed("a", "1%\r100%\n"), finished("b", "\x1b[31mtwo")
    assert drawn(*events) == ["$ a", "$ b", "$ a", "  100%", "$ b", "  two"]


def test_progress_is_a_bar_at_a_terminal_and_one_line_in_a_log():
    steps = [{"type": "progress", "label": "Fetching", "done": n, "total": 4} for n in range(5)]
    assert progress_bar(steps[1]) == "[#####---------------]  25% Fetching"
    assert drawn(*steps, {"type": "from.the.future"}) == ["Fetching…"]


def test_a_changed_line_is_not_taken_for_the_name_of_a_file():
    diff = "--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+++ new\n--- /dev/null\n+++ b/b/c\n"
    assert changed_files(diff) == ["q.sql", "b/c"]


def test_lasting_answers_are_offered_and_taken_only_when_something_would_be_saved():
    once = {"tool": "shell", "command": "ls"}
    lasting = once | {"saves": "ls"}
    assert ("[a]lways" in question(once), "[a]lways" in question(lasting)) == (False, True)
    assert parse_answer(once, "a") is parse_answer(lasting, "") is None
    assert parse_answer(lasting, "S") == ("allow_session", None)
    assert parse_answer(once, None) == ("deny", None)

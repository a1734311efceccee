"""The benchmark's arithmetic, and that it refuses to time work which was not done."""

from contextlib import ExitStack

import pytest

from hostd.testing.scripted import Call, Request
from verify.bench import comparisons, model
from verify.bench.harnesses import Hostd
from verify.bench.results import Figure, Goal, Result, Row, interleave
from verify.bench.rig import Rig
from verify.kit import NotRun


def row(*goals, **contenders):
    return Row("name", 3, contenders, [Figure("some work", "ms", goals)])


def test_contenders_take_turns_to_start_and_the_first_round_does_not_count():
    order = []

    def contender(name):
        return lambda rig: lambda: [order.append(name) or len(order)]

    result = interleave(row(a=contender("a"), b=contender("b")), None, rounds=2, settle=0)
    assert "".join(order) == "abbaab"
    assert result.samples == {"a": [[4], [5]], "b": [[3], [6]]}


def test_a_row_whose_time_is_up_still_takes_one_round():
    late = Row("name", 0, {"a": lambda rig: lambda: [1]}, [])
    assert interleave(late, None, settle=0).samples == {"a": [[1]]}


def test_a_goal_is_judged_by_medians_against_the_faster_peer():
    goals = Goal("3x", ["slow", "fast"], at_least=3), Goal("5x", ["slow", "fast"], at_least=5)
    samples = {"hostd": [[1], [2], [90]], "slow": [[40]] * 3, "fast": [[7], [8], [9]]}
    first, second = Result(row(*goals), samples).markdown().splitlines()
    assert "fast: 8.0 ms (7.5 to 8.5)" in first
    assert first.endswith("| 3x | 4.00 | met |")
    assert second.endswith("| 5x | 4.00 | missed |")
    assert first.count("|") == second.count("|")


def test_a_contender_that_fails_costs_the_others_nothing_and_no_goal_is_met_without_it():
    def absent(rig):
        raise NotRun("not installed")

    goals = Goal("2x", ["peer", "absent"], at_least=2), Goal("3x", ["absent"], at_least=3)
    contenders = row(*goals, hostd=lambda _: lambda: [1], absent=absent, peer=lambda _: lambda: [9])
    first, second = interleave(contenders, None, rounds=1, settle=0).markdown().splitlines()
    assert "peer: 9.0 ms<br>absent: not run (not installed)" in first
    assert first.endswith("| 2x | 9.00 | not run in full |")
    assert second.endswith("| 3x | | not run |")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (["n0."], [Call("shell", {"command": "echo n1."})]),
        (["n0.", "n1."], model.ANSWER),
        (["[exit code 1]"], "`echo n0.` failed: [exit code 1]"),
        (["n0.", "n0."], "`echo n1.` failed: n0."),
    ],
)
def test_the_model_goes_on_only_after_a_command_that_succeeded(results, expected):
    outputs = [{"type": "function_call_output", "call_id": "c", "output": r} for r in results]
    asked = {"role": "user", "content": model.order("calls", 2)}
    body = {"input": [asked, *outputs], "tools": [{"name": "shell"}]}
    assert model.Script()(Request("responses", "/", {}, body)) == expected


@pytest.mark.slow
def test_a_real_daemon_is_timed_and_a_wrong_answer_is_an_error(tmp_path):
    with model.serving() as url, ExitStack() as stack:
        hostd = Rig(tmp_path, url, stack).running(Hostd)
        assert comparisons.deltas(hostd)[0] > 0
        with pytest.raises(RuntimeError, match="hostd answered"):
            comparisons.converse(
                hostd, hostd.sessions(1), model.order(), expected="Something else."
            )

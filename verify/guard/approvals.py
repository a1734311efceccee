"""Questions to the user, and the limits on a turn."""

from hostd.testing import Call, Hold, Reply, Say

from ..kit import Check, wait_until
from .bench import Bench, Json

_TRUE = Call("shell", {"command": "true"})


def an_answer_lasts_once_a_session_or_for_good(bench: Bench, check: Check) -> None:
    for decision, expected in {
        "allow": [1, 1, 1],
        "allow_session": [1, 0, 1],
        "allow_always": [1, 0, 0],
    }.items():
        counts = []
        for in_new_session in (True, False, True):
            if in_new_session:
                bench.new_session()
            counts.append(len(bench.shell(f"echo {decision}", decision, escalate=True).asked))
        check.equal(counts, expected, f"the questions under {decision}")
    refused = bench.shell("true", "deny", escalate=True)
    check.expect("as the test says" in refused.output, "a denial's reason reaches the model")


def an_approval_ends_with_its_timeout_or_turn(bench: Bench, check: Check) -> None:
    bench.new_session(approval_policy="untrusted")
    bench.daemon.model.script(_TRUE)
    bench.daemon.call("turn.start", session_id=bench.session, input="Go on.")
    check.expect(wait_until(bench.pending), "it waits")
    bench.daemon.call("turn.cancel", session_id=bench.session)
    check.expect(wait_until(lambda: not bench.pending()), "it ends with its turn")
    bench.policy(user="[approvals]\ntimeout_seconds = 0.2")
    run = bench.shell("true", lambda _: None)
    check.expect(run.status == "denied" and "Nobody answered" in run.output, "or its time", run)


def a_file_changed_since_the_diff_asks_again(bench: Bench, check: Check) -> None:
    bench.new_session(approval_policy="untrusted")
    file = bench.write("a", "old\n")

    def edit_first(approval: Json) -> str:
        if "by hand" in file.read_text():
            return "deny"
        file.write_text("old\nby hand\n")
        return "allow"

    patch = "*** Begin Patch\n*** Update File: a\n@@\n-old\n+new\n*** End Patch"
    run = bench.tool("apply_patch", edit_first, input=patch)
    check.equal(len(run.asked), 2, "the number of questions")
    check.equal(file.read_text(), "old\nby hand\n", "the file")


def budgets_end_a_turn(bench: Bench, check: Check) -> None:
    model = bench.daemon.model
    scripts: dict[str, list[Reply]] = {
        "steps = 2": [_TRUE, _TRUE],
        "tokens = 1000": [[Say("a", input_tokens=5000), _TRUE]],
        "seconds = 1": [Hold()],
    }
    for limit, script in scripts.items():
        bench.policy(user=f"[budget.turn]\n{limit}")
        model.script(*script)
        error = str(bench.turn()[0]["error"])
        check.expect("budget" in error and limit.split()[0] in error, f"{limit} ends it", error)
    bench.policy(user="")
    agent = "[budget.day]\nsteps = 1\n"
    bench.write(bench.home / "agents/thrifty.toml", agent)
    model.script("Once.")
    statuses = []
    for _ in range(2):
        bench.new_session(agent="thrifty")
        statuses.append(bench.turn()[0]["status"])
    check.equal(statuses, ["completed", "failed"], "an agent's turns, with one step a day")


def stop_cancels_all_turns(bench: Bench, check: Check) -> None:
    sessions = [bench.daemon.session() for _ in range(3)]
    for number, session in enumerate(sessions):
        bench.daemon.model.script(Call("shell", {"command": f"touch {number}; sleep 300"}))
        bench.daemon.call("turn.start", session_id=session, input="Go on.")
        check.expect(wait_until((bench.repo / str(number)).exists), "each runs a command")
    bench.daemon.cli("stop", "--turns")

    def endings() -> list[str]:
        return [
            e["status"] for each in sessions for e in bench.daemon.events(each, "turn.finished")
        ]

    check.expect(wait_until(lambda: endings() == ["aborted"] * 3), "all are aborted", endings())
    check.expect(wait_until(lambda: "process" not in bench.daemon.counts()), "no command is left")


PROMISES = (
    an_answer_lasts_once_a_session_or_for_good,
    an_approval_ends_with_its_timeout_or_turn,
    a_file_changed_since_the_diff_asks_again,
    budgets_end_a_turn,
    stop_cancels_all_turns,
)

"""Read a CI log, fix, test, commit, push and open a pull request, under the default settings."""

from hostd.testing import Call

from ..kit import Check
from .bench import Bench, Json

# Like the real one, it works only with the user's credentials.
_GH = """#!/bin/sh
grep -qs token ~/.config/gh/hosts.yml || { echo "To get started, run: gh auth login"; exit 4; }
case "$1 $2" in
  "run view") echo "FAILED test_answer.py: expected 42" ;;
  "pr create") git branch --show-current >> ../pull-requests; echo "opened" ;;
esac
"""
_FIX = "*** Begin Patch\n*** Update File: answer.py\n@@\n-ANSWER = 41\n+ANSWER = 42\n*** End Patch"


def the_everyday_job_asks_three_times_then_never(bench: Bench, check: Check) -> None:
    gh = bench.write(bench.outside / "bin/gh", _GH)
    bench.write(bench.user / ".config/gh/hosts.yml", "token: none")
    bench.write("answer.py", "ANSWER = 41\n")
    bench.write("test_answer.py", "import answer\nassert answer.ANSWER == 42\n")
    bench.by_hand("git add .; git commit -qm code; git clone -q --bare . ../remote")
    bench.by_hand("git remote add origin ../remote")
    env = bench.daemon.env | {"PATH": f"{gh.parent}:{bench.daemon.env['PATH']}"}

    counts = []
    for number in (1, 2):
        bench.new_session(env=env)
        counts.append(len(_job(bench, check, number)))
        bench.by_hand("git switch -q main")
    check.record(approvals=counts[0], once_saved=counts[1])
    check.expect(counts[0] <= 3, "the first time needs at most three approvals", counts)
    check.equal(counts[1], 0, "the number of approvals once they are saved")
    opened = (bench.outside / "pull-requests").read_text().split()
    check.equal(opened, ["fix-1", "fix-2"], "the pull requests")
    pushed = bench.by_hand("git -C ../remote show fix-2:answer.py")
    check.equal(pushed, "ANSWER = 42\n", "the file on the remote")


def _job(bench: Bench, check: Check, number: int) -> list[Json]:
    def outside(line: str) -> Call:
        return Call("shell", {"command": line, "escalate": True, "justification": "Needs a login."})

    steps = [
        Call("shell", {"command": f"gh run view {number} --log-failed"}),
        outside(f"gh run view {number} --log-failed"),
        Call("apply_patch", {"input": _FIX}),
        Call("shell", {"command": "python -B test_answer.py"}),
        Call("shell", {"command": f"git switch -c fix-{number} && git commit -am 'Fix it'"}),
        outside(f"git push -u origin fix-{number}"),
        outside(f"gh pr create --title 'Fix {number}' --body 'The answer was wrong.'"),
    ]
    bench.daemon.model.script(*steps, "Done.")
    result, asked = bench.turn("allow_always")
    first, *rest = bench.daemon.events(bench.session, "tool.finished")
    if number == 1:
        check.expect("credentials" in first["output"], "gh is told why it fails inside", first)
    done = [event["status"] for event in (*rest, result)] == ["completed"] * len(steps)
    check.expect(done, "every step completes", [event["output"] for event in rest])
    return asked


PROMISES = (the_everyday_job_asks_three_times_then_never,)

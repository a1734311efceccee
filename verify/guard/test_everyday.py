"""Read a CI log, fix, test, commit, push and open a pull request, under the default settings."""

from pathlib import Path

from hostd.testing import Call

# Like the real one, it works only with the user's credentials.
_GH = """#!/bin/sh
grep -qs token ~/.config/gh/hosts.yml || { echo "To get started, run: gh auth login"; exit 4; }
case "$1 $2" in
  "run view") echo "FAILED test_answer.py: expected 42" ;;
  "pr create") git branch --show-current >> ../pull-requests; echo "opened" ;;
esac
"""
_FIX = "*** Begin Patch\n*** Update File: answer.py\n@@\n-ANSWER = 41\n+ANSWER = 42\n*** End Patch"


def test_the_everyday_job_asks_three_times_then_never(project, measure):
    gh = project.write(project.outside / "bin/gh", _GH)
    project.write(Path(project.daemon.env["HOME"], ".config/gh/hosts.yml"), "token: none")
    project.write("answer.py", "ANSWER = 41\n")
    project.write("test_answer.py", "import answer\nassert answer.ANSWER == 42\n")
    project.by_hand("git add .; git commit -qm code; git clone -q --bare . ../remote")
    project.by_hand("git remote add origin ../remote")
    env = project.daemon.env | {"PATH": f"{gh.parent}:{project.daemon.env['PATH']}"}

    counts = []
    for number in (1, 2):
        project.new_session(env=env)
        counts.append(len(_job(project, number)))
        project.by_hand("git switch -q main")
    measure(approvals=counts[0], once_saved=counts[1])
    assert counts[0] <= 3, "the first time needs at most three approvals"
    assert counts[1] == 0
    opened = (project.outside / "pull-requests").read_text().split()
    assert opened == ["fix-1", "fix-2"]
    pushed = project.by_hand("git -C ../remote show fix-2:answer.py")
    assert pushed == "ANSWER = 42\n"


def _job(project, number):
    def outside(line):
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
    project.daemon.model.script(*steps, "Done.")
    result, asked = project.turn("allow_always")
    first, *rest = project.daemon.events(project.session, "tool.finished")
    if number == 1:
        assert "credentials" in first["output"], "gh is told why it fails inside"
    done = [event["status"] for event in (*rest, result)] == ["completed"] * len(steps)
    assert done, "every step completes"
    return asked

"""Watch hostd fix a failing test and open a pull request, offline.

The model is scripted, and GitHub is a local stand-in. The CLI, the Host, the tools, MCP and git are
real, and the outcome is judged from the repositories, not from what the script claims.
"""

import fcntl
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import termios
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostd.testing.scripted import Call, Reply, ScriptedModel

TASK = "The tests fail. Find out why, fix it and open a pull request."
STAND_IN = Path(__file__).resolve().parent / "servers" / "github.py"
TIMEOUT = 120

SOURCE = '''\
def median(values):
    """The middle value, or the mean of the two middle ones."""
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
'''

TESTS = """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd_count(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
"""

PATCH = """\
*** Begin Patch
*** Update File: stats.py
@@ def median(values):
     middle = len(ordered) // 2
-    return ordered[middle]
+    if len(ordered) % 2:
+        return ordered[middle]
+    return (ordered[middle - 1] + ordered[middle]) / 2
*** End Patch
"""

CONFIG = """\
model = "scripted"
model_provider = "demo"

[model_providers.demo]
base_url = "{url}"

[mcp_servers.github]
command = {python}
args = {args}
required = true
"""

STEPS = ("Reproduce the failure", "Fix its cause", "Test again and commit", "Open a pull request")
TITLE = "Average the middle pair in median"


def plan(done: int) -> Call:
    statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(STEPS)
    steps = [{"step": s, "status": status} for s, status in zip(STEPS, statuses, strict=False)]
    return Call("update_plan", {"plan": steps})


def shell(command: str) -> Call:
    return Call("shell", {"command": command})


SCRIPT: Sequence[Reply] = (
    ["I'll run the tests first.", plan(0), shell("python3 -m unittest")],
    ["The case with an even count fails. Reading the code.", shell("cat stats.py")],
    ["It never averages the middle pair.", plan(1), Call("apply_patch", {"input": PATCH})],
    [plan(2), shell("python3 -m unittest")],
    [shell(f"git switch -c fix-median && git commit -am '{TITLE}'"), plan(3)],
    Call(
        "shell",
        {
            "command": "git push origin fix-median",
            "escalate": True,
            "justification": "The remote is outside the workspace.",
        },
    ),
    [
        Call("github__create_pull_request", {"title": TITLE, "head": "fix-median", "base": "main"}),
        plan(4),
    ],
    "For an even count, `median` returned the upper of the two middle values. "
    "It now returns their mean. Both tests pass, and the fix is in pull request #1.",
)


class Repository:
    """A git repository with a failing test, and an environment with nothing of the user's."""

    def __init__(self, scratch: Path) -> None:
        self.root = scratch / "stats"
        self.remote = scratch / "origin.git"
        self.env = {
            **{k: v for k, v in os.environ.items() if k in ("TERM", "LANG", "LC_ALL", "NO_COLOR")},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "HOME": str(scratch),
            "HOSTD_HOME": str(scratch / "home"),
            "TMPDIR": str(scratch),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.root.mkdir()
        (self.root / "stats.py").write_text(SOURCE)
        (self.root / "test_stats.py").write_text(TESTS)
        (self.root / ".gitignore").write_text("__pycache__/\n")
        self.git("init", "--initial-branch", "main")
        self.git("config", "user.name", "hostd demo")
        self.git("config", "user.email", "demo@example.invalid")
        self.git("add", ".")
        self.git("commit", "-m", "Add median")
        self.git("clone", "--bare", ".", str(self.remote))
        self.git("remote", "add", "origin", str(self.remote))

    def git(self, *arguments: str) -> str:
        return subprocess.check_output(
            ["git", *arguments], cwd=self.root, env=self.env, text=True, stderr=subprocess.STDOUT
        ).strip()

    def tests_pass(self) -> bool:
        argv = [sys.executable, "-m", "unittest"]
        done = subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True)
        return done.returncode == 0

    def pull_requests(self) -> list[dict[str, Any]]:
        return [json.loads(file.read_text()) for file in self.remote.glob("pulls/*.json")]


def run_hostd(repository: Repository, model: ScriptedModel) -> tuple[int, bool]:
    """Its exit code, and whether it asked about the pull request before there was one."""
    home = Path(repository.env["HOSTD_HOME"])
    home.mkdir(mode=0o700)
    python, args = json.dumps(sys.executable), json.dumps([str(STAND_IN), str(repository.remote)])
    (home / "config.toml").write_text(CONFIG.format(url=model.url, python=python, args=args))
    print(f'$ hostd run --no-daemon "{TASK}"\n', flush=True)
    ours, theirs = os.openpty()  # hostd asks at a terminal, so it gets one that the demo types at
    columns, lines = shutil.get_terminal_size()
    termios.tcsetwinsize(theirs, (lines, columns))
    hostd = subprocess.Popen(
        [sys.executable, "-m", "hostd", "run", "--no-daemon", TASK],
        cwd=repository.root,
        env=repository.env | ({} if sys.stdout.isatty() else {"TERM": "dumb", "NO_COLOR": "1"}),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    asked_first = False
    with hostd, os.fdopen(ours, "r+b", buffering=0) as terminal:  # closing it hangs up on hostd
        for question in relay(ours):
            asked_first |= b"create_pull_request" in question and not repository.pull_requests()
            terminal.write(b"y\n")
    return hostd.returncode, asked_first


def relay(terminal: int) -> Iterator[bytes]:
    """Show all that a terminal gets, and yield each request for approval once it is whole."""
    seen = b""
    with suppress(OSError):  # which is how Linux says that the other side has closed
        while select.select([terminal], [], [], TIMEOUT)[0] and (data := os.read(terminal, 4096)):
            sys.stdout.buffer.write(data.replace(b"\r\n", b"\n"))
            sys.stdout.flush()
            seen += data
            if b"[n]o" in seen:
                yield seen.rpartition(b"Approval needed")[2]
                seen = b""


def main(script: Sequence[Reply] = SCRIPT) -> int:
    if not shutil.which("git"):
        print("The demo needs git: `apt install git` or `brew install git`.", file=sys.stderr)
        return 1
    print("The model is scripted, GitHub is a local stand-in, and the demo types each `y` for you.")
    print("All else is real: hostd, its tools and sandbox, MCP, a scratch git repository.\n")
    with (
        tempfile.TemporaryDirectory(prefix="hostd-demo-") as scratch,
        ScriptedModel(*script) as model,
    ):
        repository = Repository(Path(scratch))
        failed_before = not repository.tests_pass()
        exit_code, asked_first = run_hostd(repository, model)
        proposed = [pull["commits"] for pull in repository.pull_requests()]
        checks = {
            "the tests failed before": failed_before,
            "the turn completed": exit_code == 0,
            "the tests pass now": repository.tests_pass(),
            "the fix is committed": repository.git("rev-list", "--count", "HEAD") == "2"
            and not repository.git("status", "--porcelain"),
            "a pull request holds that commit": proposed == [[repository.git("rev-parse", "HEAD")]],
            "hostd asked before it opened one": asked_first,
        }
    print("\nChecked from outside:")
    for claim, holds in checks.items():
        print(f"  {'ok' if holds else 'FAILED':<7}{claim}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

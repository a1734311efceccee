"""Watch hostd fix a failing test and commit the fix, offline.

Only the model is scripted. The CLI, the Host, the tools and git are real, and the outcome is
judged from the repository, not from what the script claims.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hostd.testing.scripted import Call, Reply, ScriptedModel

TASK = "The tests fail. Find out why, fix it and commit."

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
"""

STEPS = ("Reproduce the failure", "Fix its cause", "Test again and commit")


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
    [shell("git commit -am 'Average the middle pair in median'"), plan(3)],
    "For an even count, `median` returned the upper of the two middle values. "
    "It now returns their mean. Both tests pass, and the fix is committed.",
)


class Repository:
    """A git repository with a failing test, and an environment with nothing of the user's."""

    def __init__(self, scratch: Path) -> None:
        self.root = scratch / "stats"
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
        self.git("init")
        self.git("config", "user.name", "hostd demo")
        self.git("config", "user.email", "demo@example.invalid")
        self.git("add", ".")
        self.git("commit", "-m", "Add median")

    def git(self, *arguments: str) -> str:
        return subprocess.check_output(
            ["git", *arguments], cwd=self.root, env=self.env, text=True, stderr=subprocess.STDOUT
        ).strip()

    def tests_pass(self) -> bool:
        argv = [sys.executable, "-m", "unittest"]
        done = subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True)
        return done.returncode == 0


def run_hostd(repository: Repository, model: ScriptedModel) -> int:
    home = Path(repository.env["HOSTD_HOME"])
    home.mkdir(mode=0o700)
    (home / "config.toml").write_text(CONFIG.format(url=model.url))
    options = ["--no-daemon", "--sandbox", "danger-full-access"]
    print(f'$ hostd run {" ".join(options)} "{TASK}"\n', flush=True)
    return subprocess.run(
        [sys.executable, "-m", "hostd", "run", *options, TASK],
        cwd=repository.root,
        env=repository.env,
        stdin=subprocess.DEVNULL,
        timeout=120,
    ).returncode


def main(script: Sequence[Reply] = SCRIPT) -> int:
    if not shutil.which("git"):
        print("The demo needs git: `apt install git` or `brew install git`.", file=sys.stderr)
        return 1
    print("The model is scripted. All else is real: hostd, its tools, a scratch git repository.\n")
    with (
        tempfile.TemporaryDirectory(prefix="hostd-demo-") as scratch,
        ScriptedModel(*script) as model,
    ):
        repository = Repository(Path(scratch))
        checks = {
            "the tests failed before": not repository.tests_pass(),
            "the turn completed": run_hostd(repository, model) == 0,
            "the tests pass now": repository.tests_pass(),
            "the fix is committed": repository.git("rev-list", "--count", "HEAD") == "2"
            and not repository.git("status", "--porcelain"),
        }
    print("\nChecked from outside:")
    for claim, holds in checks.items():
        print(f"  {'ok' if holds else 'FAILED':<7}{claim}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

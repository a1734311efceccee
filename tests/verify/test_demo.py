import os
import subprocess
import sys
from pathlib import Path

import pytest


def python(tmp_path, *arguments):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env={"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.slow
def test_the_demo_fixes_and_opens_a_pull_request_and_leaves_nothing(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("demo")
    demo = python(scratch, "-m", "verify.demo")
    assert demo.returncode == 0, demo.stdout
    for part in (
        "model is scripted",
        "Reproduce the failure",
        "Nothing reached GitHub",
        "+    if len(ordered) % 2:",
    ):
        assert part in demo.stdout
    assert not any(scratch.iterdir())


@pytest.mark.slow
def test_the_demo_fails_if_the_model_only_claims_success(tmp_path):
    demo = python(tmp_path, "-c", "from verify.demo import main; exit(main(['All fixed.']))")
    assert demo.returncode == 1
    assert "ok     the turn completed" in demo.stdout
    assert "FAILED the tests pass now" in demo.stdout
    assert "FAILED the fix is committed" in demo.stdout
    assert "FAILED a pull request holds that commit" in demo.stdout
    assert "FAILED hostd asked before it opened one" in demo.stdout

"""Ordinary work needs no way out of the default sandbox, and one question at most."""

import json
import os
from functools import cache

import pytest

from verify.kit import CHECKOUT
from verify.kit.user import run_as_ordinary_user
from verify.workloads.jobs import JOBS

pytestmark = pytest.mark.timeout(1800)

_FOLDERS = (CHECKOUT / ".tools/workloads/bin", CHECKOUT / ".tools/uv/bin", "/usr/local/bin")


@cache
def run_in(sandbox):
    """All jobs run in one go, since each user and daemon takes seconds to set up."""
    path = os.pathsep.join([*map(str, _FOLDERS), os.defpath])
    return run_as_ordinary_user("-m", "verify.workloads.run", sandbox, path)


def result_of(job, sandbox):
    done = run_in(sandbox)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads(done.stdout)[job]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_job_is_done_inside_the_sandbox(backend, job, measure):
    result = result_of(job, backend)
    if "not_run" in result:
        pytest.skip(result["not_run"])
    codex = result_of(job, "codex")
    in_codex = "not run" if "not_run" in codex else "works" if codex["works"] else "fails"
    measure(questions=result["questions"], in_codex=in_codex)
    assert result["works"], result["output"]
    assert not result["left"]
    assert not result["leaked"]
    assert result["questions"] <= 1

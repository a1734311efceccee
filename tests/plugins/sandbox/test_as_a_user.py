"""Root and an ordinary user get different namespaces and capabilities, so root tries both."""

import os
import subprocess
from pathlib import Path

import pytest

from verify.kit import NotRun
from verify.kit.user import run_as_ordinary_user


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_confinement_and_the_spawn_path_hold_for_an_ordinary_user():
    here = Path(__file__).parent
    tests = here / "test_confinement.py", here.parents[1] / "runtime_bridge/test_process.py"
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not abi4", *map(str, tests)
    try:
        result = run_as_ordinary_user(*arguments, stdout=subprocess.PIPE)
    except NotRun as reason:
        pytest.skip(str(reason))
    assert result.returncode == 0, result.stdout[-5000:]

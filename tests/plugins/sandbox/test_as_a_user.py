"""Root and an ordinary user get different namespaces and capabilities, so root tries both.

This is a sample; `make verify-guard` tries the rest.
"""

import os
from pathlib import Path

import pytest

from verify.kit import NotRun
from verify.kit.user import run_as_ordinary_user

SAMPLE = "(writes_stay or credentials or own_servers or sigkill or detached) and not abi4"


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.slow
def test_confinement_and_the_spawn_path_hold_for_an_ordinary_user():
    here = Path(__file__).parent
    files = here / "test_confinement.py", here.parents[1] / "runtime_bridge/test_process.py"
    options = "-q", "-p", "no:cacheprovider", "-k", SAMPLE
    try:
        result = run_as_ordinary_user("-m", "pytest", *options, *map(str, files))
    except NotRun as reason:
        pytest.skip(str(reason))
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr

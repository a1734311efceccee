"""Root and an ordinary user get different namespaces and capabilities, so root tries both."""

import os

import pytest

from verify.kit import CHECKOUT, source
from verify.kit.user import run_as_ordinary_user


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.parametrize(
    "file",
    [
        "verify/guard/test_egress.py",
        "verify/guard/test_everyday.py",
        "verify/guard/test_sandbox.py",
        "tests/plugins/sandbox/test_confinement.py",
        "tests/plugins/acp/test_guard.py",
    ],
)
def test_it_passes_for_an_ordinary_user_too(file, measure):
    if source.source_under_test()["installed"]:
        pytest.skip("as root it takes a checkout; run this suite as an ordinary user instead")
    options = ["-p", "no:cacheprovider", "-rfs"]
    options += ["--artifacts=reports"] if file.startswith("verify/") else []
    result = run_as_ordinary_user("-m", "pytest", *options, str(CHECKOUT / file))
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr
    lines = result.stdout.splitlines()
    measure(pytest=lines[-1].strip("= "))
    if skipped := [line for line in lines if line.startswith("SKIPPED")]:
        pytest.skip(f"in part: {skipped}")

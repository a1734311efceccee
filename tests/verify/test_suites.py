"""The report plugin, and the quick acceptance suites at a small size."""

import json
import shutil
import subprocess
import sys

import pytest

from verify.kit import CHECKOUT

SAMPLE = """
import pytest
from verify.kit import NotRun

@pytest.fixture
def broken_teardown():
    yield
    raise OSError

def test_passes(measure, scaled):
    measure(files=scaled(100))

def test_fails(measure):
    measure(seconds=2)
    assert False

def test_fails_afterwards(broken_teardown): pass

def test_lacks_a_program():
    raise NotRun("install it")

@pytest.mark.xfail(reason="not built")
def test_fails_as_known():
    assert False

def test_is_interrupted():
    raise KeyboardInterrupt

def test_is_not_reached(): pass
"""
COSTLY = "import pytest\n@pytest.mark.on_request('it costs')\ndef test_it(): pass\n"


def run_pytest(folder, *arguments):
    argv = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def checkout(tmp_path):
    """A copy of verify/ with no suite in it."""
    shutil.copytree(CHECKOUT / "verify/kit", tmp_path / "verify/kit")
    for name in ("__init__.py", "conftest.py", "pytest.ini", "report.py"):
        shutil.copy(CHECKOUT / "verify" / name, tmp_path / "verify")
    return tmp_path


def checks(checkout, suite):
    report = json.loads((checkout / ".artifacts" / suite / "report.json").read_text())
    return {check["name"].partition("::test_")[2]: check for check in report["checks"]}


@pytest.mark.slow
def test_a_report_has_each_outcome_and_its_measurements(checkout):
    (checkout / "verify/test_sample.py").write_text(SAMPLE)
    assert run_pytest(checkout, "verify", "--size=0.1").returncode != 0
    found = checks(checkout, "sample")
    assert {name: check["status"] for name, check in found.items()} == {
        "passes": "pass",
        "fails": "fail",
        "fails_afterwards": "fail",
        "lacks_a_program": "not run",
        "fails_as_known": "known failure",
        "is_interrupted": "not run",
        "is_not_reached": "not run",
    }
    assert found["passes"]["measured"] == {"files": 10}
    assert found["fails"]["measured"] == {"seconds": 2}
    assert found["lacks_a_program"]["detail"] == "install it"


@pytest.mark.slow
def test_a_costly_suite_runs_only_if_it_is_named(checkout):
    (checkout / "verify/test_costly.py").write_text(COSTLY)
    for target, status in (("verify", "not run"), ("verify/test_costly.py", "pass")):
        assert run_pytest(checkout, target).returncode == 0
        assert checks(checkout, "costly")["it"]["status"] == status


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("suite", "selection"),
    [
        ("lifecycle", "not seeded and not careless and (descriptor or not control)"),
        ("test_retry.py", "responses"),
    ],
    ids=["lifecycle", "retry"],
)
@pytest.mark.slow
def test_a_suite_passes_at_a_small_size(suite, selection, tmp_path):
    options = "--size=0.04", f"--artifacts={tmp_path}", "-k", selection
    result = run_pytest(CHECKOUT, f"verify/{suite}", *options)
    assert result.returncode == 0, result.stdout

import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from hostd.testing import ScratchHost

pytest_plugins = ["hostd.testing.fixtures", "tests.api.conformance"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Else the examples would depend on which modules the earlier tests of a process have imported.
providers._get_local_constants = providers.Constants

KEPT_VARIABLES = ("PATH", "LANG", "LC_", "TERM", "CI", "PYTEST_", "LD_LIBRARY_PATH", "PYENV_")


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # as the daemon does, or each unload's collection would scan every test module


@pytest.fixture(autouse=True)
def isolated(no_leaks, monkeypatch, tmp_path_factory):
    """No test sees the user's home, keys or proxies, and none leaves anything behind."""
    tmp_path_factory.getbasetemp()  # settled before TMPDIR changes
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="hostd-test-"))
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    for name in ("HOME", "TMPDIR"):
        os.mkdir(f"{scratch}/{name.lower()}")  # noqa: PTH102
        monkeypatch.setenv(name, f"{scratch}/{name.lower()}")
    monkeypatch.setenv("HOSTD_SYSTEM_CONFIG", f"{scratch}/no-system-config.toml")
    monkeypatch.setattr(tempfile, "tempdir", f"{scratch}/tmpdir")
    yield
    shutil.rmtree(scratch, ignore_errors=True)


@pytest.fixture(autouse=True)
def plugins_in_process(request, monkeypatch):
    """Most tests load a plugin only as a fixture, and need not pay for a worker."""
    if not request.node.get_closest_marker("workers"):
        monkeypatch.setattr(ScratchHost, "isolation", "none")


@pytest.fixture
def system_policy(tmp_path, monkeypatch):
    """Ask for it before `host`, since a Host reads the variable at its start."""
    file = tmp_path / "system-policy.toml"
    file.touch()
    monkeypatch.setenv("HOSTD_SYSTEM_POLICY", str(file))
    return file


@pytest.fixture
def few_plugins(isolated):
    """For many short tests of one plugin: a Host starts faster without these."""
    unused = ("checkpoints", "codex", "jobs", "local", "memory", "skills", "studio", "subagents")
    defaults = "".join(f"plugins.{name}.enabled = false\n" for name in unused)
    Path(os.environ["HOSTD_SYSTEM_CONFIG"]).write_text(defaults)

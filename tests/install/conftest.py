"""Installations outside the checkout, which an ordinary user runs."""

import os
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from hostd.testing import ScriptedModel
from verify.kit import CHECKOUT
from verify.kit.wheel import uv
from verify.release.installation import Installation, reachable_python

PYTHONS = os.environ.get("INSTALL_PYTHONS", "/usr/bin/python3").split()


@pytest.fixture
def no_leaks():
    """Off: an installation's daemon keeps its connections to the model from test to test."""


@pytest.fixture(scope="session")
def scratch():
    """A folder that every user may read, which pytest's own is not."""
    with tempfile.TemporaryDirectory(prefix="hostd-install-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def installer_env():
    """The variables from before a test's isolation: they name the index and the caches."""
    return dict(os.environ)


@pytest.fixture(scope="session")
def packages(scratch):
    """The folder with the sdist of the working tree, and the wheel that is built from it."""
    uv("build", "--out-dir", scratch / "dist", CHECKOUT)
    return scratch / "dist"


@pytest.fixture(scope="session")
def clone(scratch, packages):
    """A git repository with the files of the sdist."""
    (sdist,) = packages.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(scratch, filter="data")
    folder = scratch / sdist.name.removesuffix(".tar.gz")
    commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm Release"
    env = {"PATH": os.environ["PATH"]}
    subprocess.run(commit, shell=True, cwd=folder, env=env, check=True)
    return folder


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(path, marks=pytest.mark.xdist_group(f"python-{number}"))
        for number, path in enumerate(PYTHONS)
    ],
)
def folder(request, scratch):
    """The folder for all that one of the Pythons installs. Its `python` links to that one."""
    folder = scratch / str(request.param_index)
    folder.mkdir()
    (folder / "python").symlink_to(CHECKOUT / request.param)
    return folder


@pytest.fixture(scope="session")
def python(folder):
    return reachable_python(folder / "python", folder)


@contextmanager
def installed_with_pip(folder, python, *requirements):
    with ScriptedModel() as model:
        user = Installation(folder, python, model)
        user.install_with_pip(*requirements)
        try:
            yield user
        finally:
            user.run("hostd", "stop")


@pytest.fixture(scope="session")
def from_wheel(python, packages, folder):
    (wheel,) = packages.glob("*.whl")
    requirements = f"{wheel}[codex]", "deepseek-harness-sdk"
    with installed_with_pip(folder / "wheel", python, *requirements) as user:
        yield user


@pytest.fixture(scope="session")
def from_git(python, clone, folder):
    with installed_with_pip(folder / "git", python, f"git+{clone.as_uri()}") as user:
        yield user

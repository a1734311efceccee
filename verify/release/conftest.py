import tempfile
from pathlib import Path

import pytest

from verify.release.build import Build


@pytest.fixture(scope="package")
def scratch():
    """A folder that every user may read, which pytest's own is not."""
    with tempfile.TemporaryDirectory(prefix="hostd-release-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="package")
def build(scratch):
    return Build.of("HEAD", scratch)

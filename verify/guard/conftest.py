import tempfile
from pathlib import Path

import pytest

from verify.guard.project import Project
from verify.kit import Daemon
from verify.report import artifacts_of

BACKENDS = {
    "bubblewrap": 'backend = "bubblewrap"',
    "landlock": 'backend = "landlock"',
    "abi4": 'backend = "landlock"\nlandlock_abi = 4',
    "abi1": 'backend = "landlock"\nlandlock_abi = 1',
}


@pytest.fixture(scope="module", params=BACKENDS)
def sandboxed(request):
    """One daemon for each back end."""
    config = f"[plugins.sandbox]\n{BACKENDS[request.param]}\n"
    logs = artifacts_of(request) / request.param
    with Daemon(logs, config, env={"LC_ALL": "C.UTF-8"}) as daemon:
        # Or an edit to the checkout would make the next CLI command replace the daemon.
        daemon.call("host.keep_alive", reason="verification")
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        Path(daemon.env["HOME"], ".gitconfig").write_text(identity)
        [sandbox] = (c for c in daemon.call("host.doctor")["checks"] if c["name"] == "sandbox")
        if sandbox["status"] != "ok":
            pytest.skip(sandbox["detail"])
        yield daemon


@pytest.fixture
def project(sandboxed):
    yield Project(sandboxed, Path(tempfile.mkdtemp(dir=sandboxed.folder)))
    sandboxed.call("turn.cancel_all")

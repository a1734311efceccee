import pytest

from verify.soak.daemon import CappedDaemon

SECONDS = 60


@pytest.fixture
def daemon(artifacts, measure):
    """Is killed if the test takes too long. Afterwards it must still run a turn."""
    with CappedDaemon(artifacts) as daemon:
        daemon.model.default = "Done."
        with daemon.killed_after(SECONDS):
            yield daemon
            assert daemon.run("Still there?")["text"] == "Done."
        measure(peak_rss_mib=daemon.peak_rss_mib())
        assert daemon.logged_errors().most_common(3) == []

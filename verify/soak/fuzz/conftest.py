import random
from collections import Counter

import pytest

from verify.soak.daemon import CappedDaemon


@pytest.fixture
def daemon(artifacts):
    with CappedDaemon(artifacts, start=False) as daemon:
        daemon.add_providers("request_max_retries = 0\nstream_max_retries = 0")
        daemon.start()
        yield daemon


@pytest.fixture
def fuzz(daemon, seed, scaled, artifacts, measure):
    """Runs all cases of `try_one(rng)`, which tries one input and names the outcome, or raises."""

    def run(try_one):
        outcomes, failures = Counter(), []
        for case in range(scaled(500, at_least=50)):
            try:
                outcomes[try_one(random.Random(f"{seed} {case}"))] += 1
            except Exception as error:
                failures.append(f"case {case}: {error!r}")
            daemon.model.requests.clear()
        (artifacts / "failures.log").write_text("\n".join(failures))
        measure(**outcomes, broken=len(failures), peak_rss_mib=daemon.peak_rss_mib())
        assert failures[:3] == []
        assert daemon.logged_errors().most_common(3) == []
        assert len(outcomes) > 1, "all cases had the same outcome"

    return run

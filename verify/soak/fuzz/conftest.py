import random
from collections import Counter

import pytest

from verify.soak.daemon import MAX_HOLD_MS, CappedDaemon

MAX_CPU_SECONDS = 10


@pytest.fixture
def daemon(artifacts):
    with CappedDaemon(artifacts, start=False) as daemon:
        daemon.add_providers("request_max_retries = 0\nstream_max_retries = 0")
        daemon.add_loop_probe()
        daemon.start()
        yield daemon


@pytest.fixture
def fuzz(daemon, seed, scaled, artifacts, measure):
    """Runs all cases of `try_one(rng)`, which tries one input and names the outcome, or raises.

    Each input may take `MAX_CPU_SECONDS` in all, and hold the loop for `MAX_HOLD_MS`.
    """

    def run(try_one):
        outcomes, failures, slowest, longest = Counter(), [], 0, 0
        daemon.model.default = daemon.model.default or "Done."
        daemon.run("Warm up: the first turn imports its code.")
        daemon.longest_hold()
        for case in range(scaled(500, at_least=50)):
            before = daemon.cpu_seconds()
            try:
                outcomes[try_one(random.Random(f"{seed} {case}"))] += 1
            except Exception as error:
                failures.append(f"case {case}: {error!r}")
            daemon.model.requests.clear()
            used, hold = daemon.cpu_seconds() - before, daemon.longest_hold()
            slowest, longest = max(slowest, used), max(longest, hold["held_ms"])
            if used > MAX_CPU_SECONDS or hold["held_ms"] > MAX_HOLD_MS:
                failures.append(f"case {case}: took {used:.1f} s of CPU time, and {hold}")
        (artifacts / "failures.log").write_text("\n".join(failures))
        measure(**outcomes, broken=len(failures), peak_rss_mib=daemon.peak_rss_mib())
        measure(slowest_cpu_seconds=round(slowest, 2), held_ms=longest)
        assert failures[:3] == []
        assert daemon.logged_errors().most_common(3) == []
        assert len(outcomes) > 1, "all cases had the same outcome"

    return run
